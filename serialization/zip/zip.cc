#include "baton/serialization/zip/zip.h"

#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/decompress.h"
#include "baton/serialization/internal/parallel.h"
#include "baton/serialization/internal/text.h"

namespace baton::serialization::zip {
namespace {

using internal::Contains;
using internal::LoadLittle;
using internal::Quoted;
using internal::Source;
using internal::SourcePtr;

constexpr int64_t kLocalHeaderSize = 30;
constexpr int64_t kDirectoryHeaderSize = 46;
constexpr int64_t kEndSize = 22;
constexpr int64_t kLocatorSize = 20;
constexpr int64_t kEnd64Size = 56;
constexpr int64_t kMaxDeflateRatio = 1032;
// Small enough to be still in the cache when its CRC is computed.
constexpr int64_t kCrcPiece = int64_t{1} << 19;

std::string RecordName(const Source& file, const Entry& entry) {
  return absl::StrCat(file.name(), ": record ", Quoted(entry.name));
}

// A record that is being read. Its arguments must outlive it.
class RecordReader final : public Source {
 public:
  RecordReader(const SourcePtr& file, const Entry& entry, bool check_crc)
      : Source(entry.size), file_(file), entry_(entry), check_(check_crc && entry.crc != 0) {}

  std::string name() const override { return RecordName(*file_, entry_); }
  bool sequential() const override { return entry_.deflated || file_->sequential(); }

  std::shared_ptr<char> Map(int64_t offset, int64_t length) const override {
    const auto contents = Contents();
    return contents.ok() ? (*contents)->Map(offset, length) : nullptr;
  }

  absl::Status FinishCheck() const override {
    if (!check_) return absl::OkStatus();
    std::string buffer;
    while (true) {
      std::unique_lock lock(mutex_);
      const int64_t offset = summed_;
      if (offset == size()) return Compare(sum_);
      lock.unlock();
      buffer.resize(std::min(kCrcPiece, size() - offset));
      ABSL_RETURN_IF_ERROR(Read(offset, buffer));
    }
  }

 private:
  absl::StatusOr<const Source*> Contents() const {
    const std::lock_guard lock(mutex_);
    if (contents_) return contents_.get();
    std::string header(kLocalHeaderSize + entry_.name.size(), '\0');
    ABSL_RETURN_IF_ERROR(file_->Read(entry_.header_offset, header));
    if (!header.starts_with("PK\3\4") || !header.ends_with(entry_.name) ||
        LoadLittle<uint16_t>(&header[26]) != entry_.name.size()) {
      return Damaged("its local header is corrupt");
    }
    const int64_t start =
        entry_.header_offset + std::ssize(header) + LoadLittle<uint16_t>(&header[28]);
    if (!Contains(file_->size(), start, entry_.stored_size)) {
      return Damaged("it runs past the end of the file");
    }
    contents_ = internal::RangeSource(file_, start, entry_.stored_size);
    if (entry_.deflated) contents_ = internal::InflatedSource(contents_, size());
    return contents_.get();
  }

  absl::Status Compare(uint32_t crc) const {
    if (crc == entry_.crc) return absl::OkStatus();
    return Damaged(absl::StrCat("the data is corrupt: its CRC is ", absl::Hex(crc),
                                ", but the archive says ", absl::Hex(entry_.crc)));
  }

  absl::Status ReadWhole(const Source& contents, std::span<char> out, int threads) const {
    const int64_t pieces = (size() + kCrcPiece - 1) / kCrcPiece;
    const auto piece = [&](int64_t i) {
      return out.subspan(i * kCrcPiece, std::min(kCrcPiece, size() - i * kCrcPiece));
    };
    std::vector<uint32_t> sums(pieces);
    threads = sequential() ? 1 : static_cast<int>(std::min<int64_t>(threads, 1 + pieces / 3));
    ABSL_RETURN_IF_ERROR(internal::ParallelFor(pieces, threads, [&](int64_t i) -> absl::Status {
      ABSL_RETURN_IF_ERROR(contents.Read(i * kCrcPiece, piece(i)));
      sums[i] = libdeflate_crc32(0, piece(i).data(), piece(i).size());
      return absl::OkStatus();
    }));
    uint32_t sum = sums[0];
    for (int64_t i = 1; i < pieces; ++i) sum = crc32_combine(sum, sums[i], std::ssize(piece(i)));
    const std::lock_guard lock(mutex_);
    summed_ = size();
    sum_ = sum;
    return Compare(sum);
  }

  absl::Status ReadInside(int64_t offset, std::span<char> out, int threads) const override {
    ABSL_ASSIGN_OR_RETURN(const Source* contents, Contents());
    if (check_ && std::ssize(out) == size()) return ReadWhole(*contents, out, threads);
    ABSL_RETURN_IF_ERROR(contents->Read(offset, out, threads));
    if (!check_) return absl::OkStatus();
    const std::lock_guard lock(mutex_);
    if (offset <= summed_ && summed_ < offset + std::ssize(out)) {
      const std::span<char> fresh = out.subspan(summed_ - offset);
      sum_ = libdeflate_crc32(sum_, fresh.data(), fresh.size());
      summed_ += std::ssize(fresh);
    }
    return summed_ == size() ? Compare(sum_) : absl::OkStatus();
  }

  const SourcePtr& file_;
  const Entry& entry_;
  const bool check_;
  mutable std::mutex mutex_;
  mutable SourcePtr contents_;
  // The CRC of the first `summed_` bytes, which grows as slices are read in order.
  mutable uint32_t sum_ = 0;
  mutable int64_t summed_ = 0;
};

// The end of a file, kept because a compressed one is slow to read backwards.
struct Tail {
  absl::StatusOr<std::string> Read(const Source& file, int64_t offset, int64_t length) const {
    if (offset >= start && Contains(file.size(), offset, length)) {
      return bytes.substr(offset - start, length);
    }
    return file.ReadString(offset, length);
  }

  int64_t start = 0;
  std::string bytes;
  size_t end_record = 0;
};

absl::StatusOr<Tail> FindEndRecord(const Source& file) {
  // The longer reach is for an archive with a comment.
  for (const int64_t reach : {int64_t{2048}, 0xffff + kEndSize + kLocatorSize}) {
    Tail tail = {.start = std::max<int64_t>(0, file.size() - reach)};
    ABSL_ASSIGN_OR_RETURN(tail.bytes, file.ReadString(tail.start, file.size() - tail.start));
    if (tail.bytes.size() < kEndSize) break;
    tail.end_record = tail.bytes.rfind("PK\5\6", tail.bytes.size() - kEndSize);
    if (tail.end_record != std::string::npos) return tail;
  }
  return file.Damaged(
      "the zip archive is cut off (truncated): it has no central directory at its end. An "
      "interrupted download or save leaves such a file; fetch it again");
}

// Replaces the fields that did not fit in 32 bits. False if `extra` lacks one.
bool ApplyZip64(std::string_view extra, Entry& entry) {
  std::string_view wide;
  while (extra.size() >= 4 && wide.empty()) {
    const std::string_view field = extra.substr(4, LoadLittle<uint16_t>(&extra[2]));
    if (LoadLittle<uint16_t>(extra.data()) == 1) wide = field;
    extra.remove_prefix(4 + field.size());
  }
  for (int64_t* number : {&entry.size, &entry.stored_size, &entry.header_offset}) {
    if (*number != 0xffffffff) continue;
    if (wide.size() < 8) return false;
    *number = LoadLittle<int64_t>(wide.data());
    wide.remove_prefix(8);
  }
  return true;
}

}  // namespace

// A record that takes only a few words of memory until its first read, so that opening an archive
// costs little for each record.
class Archive::RecordSource final : public Source {
 public:
  RecordSource(const Archive& archive, const Entry& entry)
      : Source(entry.size), archive_(archive), entry_(entry) {}
  // For std::vector, which has room for all the records and so never moves one.
  RecordSource(RecordSource&& other) noexcept
      : Source(other.size()),
        archive_(other.archive_),
        entry_(other.entry_),
        reader_(other.reader_.exchange(nullptr)) {}
  ~RecordSource() override { delete reader_.load(); }

  std::string name() const override { return RecordName(*archive_.file_, entry_); }
  bool sequential() const override { return entry_.deflated || archive_.file_->sequential(); }
  std::shared_ptr<char> Map(int64_t offset, int64_t length) const override {
    return Reader().Map(offset, length);
  }
  absl::Status FinishCheck() const override { return Reader().FinishCheck(); }

 private:
  const RecordReader& Reader() const {
    const RecordReader* reader = reader_.load();
    if (reader != nullptr) return *reader;
    auto fresh = std::make_unique<RecordReader>(archive_.file_, entry_, archive_.check_crc_);
    return reader_.compare_exchange_strong(reader, fresh.get()) ? *fresh.release() : *reader;
  }

  absl::Status ReadInside(int64_t offset, std::span<char> out, int threads) const override {
    return Reader().Read(offset, out, threads);
  }

  const Archive& archive_;
  const Entry& entry_;
  mutable std::atomic<const RecordReader*> reader_ = nullptr;
};

Archive::Archive() = default;
Archive::~Archive() = default;

absl::StatusOr<std::shared_ptr<const Archive>> Archive::Open(SourcePtr file,
                                                             const OpenOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Tail tail, FindEndRecord(*file));
  const char* end = &tail.bytes[tail.end_record];
  int64_t count = LoadLittle<uint16_t>(end + 10);
  int64_t length = LoadLittle<uint32_t>(end + 12);
  int64_t offset = LoadLittle<uint32_t>(end + 16);
  if (tail.end_record >= kLocatorSize && std::string_view(end - kLocatorSize, 4) == "PK\6\7") {
    ABSL_ASSIGN_OR_RETURN(const std::string end64,
                          tail.Read(*file, LoadLittle<int64_t>(end - 12), kEnd64Size));
    if (!end64.starts_with("PK\6\6")) return file->Damaged("the Zip64 end record is corrupt");
    count = LoadLittle<int64_t>(&end64[32]);
    length = LoadLittle<int64_t>(&end64[40]);
    offset = LoadLittle<int64_t>(&end64[48]);
  }
  if (!Contains(file->size(), offset, length) || count < 0 ||
      count > length / kDirectoryHeaderSize) {
    return file->Damaged("cut off or corrupt: the zip's central directory does not fit the file");
  }
  if (length > options.max_metadata_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(file->name(), ": the zip's central directory is past max_metadata_bytes"));
  }
  auto archive = std::make_shared<Archive>();
  ABSL_ASSIGN_OR_RETURN(archive->directory_, tail.Read(*file, offset, length));
  archive->file_ = std::move(file);
  archive->check_crc_ = options.check_crc;
  ABSL_RETURN_IF_ERROR(archive->ParseDirectory(count, offset, options));
  return archive;
}

absl::Status Archive::ParseDirectory(int64_t count, int64_t data_end, const OpenOptions& options) {
  entries_.reserve(count);
  records_.reserve(count);
  by_name_.reserve(count);
  std::string_view rest = directory_;
  int64_t unclaimed = data_end;
  for (int64_t i = 0; i < count; ++i) {
    if (rest.size() < kDirectoryHeaderSize || !rest.starts_with("PK\1\2")) {
      return file_->Damaged("the zip's central directory is corrupt");
    }
    const auto u16 = [&](int at) -> size_t { return LoadLittle<uint16_t>(&rest[at]); };
    const auto u32 = [&](int at) { return LoadLittle<uint32_t>(&rest[at]); };
    const size_t length = kDirectoryHeaderSize + u16(28) + u16(30) + u16(32);
    if (length > rest.size()) return file_->Damaged("the zip's central directory is corrupt");
    Entry& entry = entries_.emplace_back();
    entry = {.name = rest.substr(kDirectoryHeaderSize, u16(28)),
             .header_offset = u32(42),
             .stored_size = u32(20),
             .size = u32(24),
             .crc = u32(16),
             .deflated = u16(10) == Z_DEFLATED};
    const auto fault = [&](absl::StatusCode code, std::string_view cause) {
      return absl::Status(code, absl::StrCat(RecordName(*file_, entry), " ", cause));
    };
    using enum absl::StatusCode;
    if ((u16(8) & 1) != 0) return fault(kUnimplemented, "is encrypted");
    if (u16(10) != 0 && !entry.deflated) {
      return fault(kUnimplemented, absl::StrCat("uses compression method ", u16(10),
                                                "; only stored and deflated records are read"));
    }
    if (!ApplyZip64(rest.substr(kDirectoryHeaderSize + u16(28), u16(30)), entry) ||
        !Contains(data_end, entry.header_offset, entry.stored_size)) {
      return fault(kDataLoss, "lies outside the archive");
    }
    // Records that share their bytes are how a small archive claims to hold terabytes.
    unclaimed -= entry.stored_size;
    if (unclaimed < 0) return fault(kDataLoss, "overlaps other records");
    if (entry.deflated && entry.size > options.max_decompressed_bytes) {
      return fault(kResourceExhausted,
                   absl::StrCat("decompresses to ", entry.size, " bytes, past the limit of ",
                                options.max_decompressed_bytes, " (max_decompressed_bytes)"));
    }
    if (entry.deflated ? entry.size < 0 || entry.size / kMaxDeflateRatio > entry.stored_size
                       : entry.size != entry.stored_size) {
      return fault(kDataLoss, "has inconsistent sizes");
    }
    if (!by_name_.insert(&entry).second) return fault(kDataLoss, "occurs twice");
    records_.emplace_back(*this, entry);
    rest.remove_prefix(length);
  }
  return absl::OkStatus();
}

const Entry* Archive::Find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : *found;
}

SourcePtr Archive::Record(const Entry& entry) const {
  return {shared_from_this(), &records_[&entry - entries_.data()]};
}

}  // namespace baton::serialization::zip
