#include "baton/serialization/internal/source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/parallel.h"
#include "baton/serialization/internal/text.h"

namespace baton::serialization::internal {
namespace {

constexpr int64_t kFilePiece = int64_t{1} << 20;

std::string ShownPath(const std::filesystem::path& path) { return Printable(path.native(), 4096); }

struct Descriptor {
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd >= 0) close(fd);
  }

  static absl::StatusOr<std::shared_ptr<Descriptor>> Open(const std::filesystem::path& path) {
    auto file = std::make_shared<Descriptor>();
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    file->fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->fd < 0 || fstat(file->fd, &file->info) != 0) {
      const int error = errno;
      return absl::ErrnoToStatus(error, ShownPath(path));
    }
    if (!S_ISREG(file->info.st_mode)) {
      return absl::InvalidArgumentError(absl::StrCat(ShownPath(path), ": not a regular file"));
    }
    return file;
  }

  int fd = -1;
  struct stat info = {};
};

class DiskFile final : public Source {
 public:
  DiskFile(const std::filesystem::path& path, std::shared_ptr<Descriptor> file, bool keep_open)
      : Source(file->info.st_size), name_(ShownPath(path)), info_(file->info) {
    std::error_code ignored;
    path_ = std::filesystem::absolute(path, ignored);
    if (keep_open) kept_ = std::move(file);
  }

  std::string name() const override { return name_; }

  std::shared_ptr<char> Map(int64_t offset, int64_t length) const override {
    const auto file = Acquire();
    struct stat now = {};
    // Touching a mapping past the file's end would kill the process.
    if (!file.ok() || fstat((*file)->fd, &now) != 0 || now.st_size < offset + length)
      return nullptr;
    const int64_t lead = offset % sysconf(_SC_PAGESIZE);
    void* start = mmap(nullptr, lead + length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       (*file)->fd, offset - lead);
    if (start == MAP_FAILED) return nullptr;
    return {static_cast<char*>(start) + lead, [=](char*) { munmap(start, lead + length); }};
  }

 private:
  absl::StatusOr<std::shared_ptr<Descriptor>> Acquire() const {
    if (kept_) return kept_;
    ABSL_ASSIGN_OR_RETURN(auto file, Descriptor::Open(path_));
    const struct stat& now = file->info;
    if (now.st_size != info_.st_size || now.st_mtim.tv_sec != info_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != info_.st_mtim.tv_nsec) {
      return Damaged("the file has changed since the checkpoint was opened");
    }
    return file;
  }

  absl::Status ReadFrom(int fd, int64_t offset, std::span<char> out) const {
    while (!out.empty()) {
      const ssize_t count = pread(fd, out.data(), out.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return absl::ErrnoToStatus(errno, name_);
      if (count == 0) return Damaged("the file was cut off after it was opened");
      offset += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

  absl::Status ReadInside(int64_t offset, std::span<char> out, int threads) const override {
    ABSL_ASSIGN_OR_RETURN(const auto file, Acquire());
    const int64_t pieces = (std::ssize(out) + kFilePiece - 1) / kFilePiece;
    if (threads <= 1 || pieces < 2) return ReadFrom(file->fd, offset, out);
    return ParallelFor(pieces, std::min<int64_t>(threads, 1 + pieces / 2), [&](int64_t i) {
      const int64_t start = i * kFilePiece;
      const int64_t length = std::min(kFilePiece, std::ssize(out) - start);
      return ReadFrom(file->fd, offset + start, out.subspan(start, length));
    });
  }

  std::string name_;
  struct stat info_;
  std::filesystem::path path_;
  std::shared_ptr<Descriptor> kept_;
};

class MemoryBytes final : public Source {
 public:
  MemoryBytes(std::string name, std::string_view bytes, std::shared_ptr<const void> owner)
      : Source(std::ssize(bytes)),
        name_(std::move(name)),
        bytes_(bytes),
        owner_(std::move(owner)) {}

  std::string name() const override { return name_; }

 private:
  absl::Status ReadInside(int64_t offset, std::span<char> out, int) const override {
    bytes_.copy(out.data(), out.size(), offset);
    return absl::OkStatus();
  }

  std::string name_;
  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
};

class ByteRange final : public Source {
 public:
  ByteRange(SourcePtr whole, int64_t offset, int64_t length)
      : Source(length), whole_(std::move(whole)), offset_(offset) {}

  std::string name() const override { return absl::StrCat(whole_->name(), " at byte ", offset_); }
  bool sequential() const override { return whole_->sequential(); }
  std::shared_ptr<char> Map(int64_t offset, int64_t length) const override {
    return whole_->Map(offset_ + offset, length);
  }

 private:
  absl::Status ReadInside(int64_t offset, std::span<char> out, int threads) const override {
    return whole_->Read(offset_ + offset, out, threads);
  }

  SourcePtr whole_;
  int64_t offset_;
};

}  // namespace

absl::Status Source::Damaged(std::string_view cause) const {
  return absl::DataLossError(absl::StrCat(name(), ": ", cause));
}

absl::Status Source::Read(int64_t offset, std::span<char> out, int threads) const {
  if (!Contains(size_, offset, std::ssize(out))) {
    return Damaged(absl::StrCat("cut off or corrupt: ", out.size(), " bytes are needed at ", offset,
                                ", but it ends at ", size_));
  }
  return out.empty() ? absl::OkStatus() : ReadInside(offset, out, threads);
}

absl::StatusOr<std::string> Source::ReadString(int64_t offset, int64_t length) const {
  if (!Contains(size_, offset, length)) return Damaged("cut off or corrupt: it ends too early");
  std::string bytes(length, '\0');
  ABSL_RETURN_IF_ERROR(Read(offset, bytes));
  return bytes;
}

absl::Status Source::Scan(absl::FunctionRef<void(int64_t)> advance) const {
  const auto buffer = std::make_unique_for_overwrite<char[]>(std::min(size_, kFilePiece));
  for (int64_t offset = 0; offset < size_; offset += kFilePiece) {
    const int64_t length = std::min(kFilePiece, size_ - offset);
    ABSL_RETURN_IF_ERROR(Read(offset, std::span(buffer.get(), length)));
    advance(length);
  }
  return FinishCheck();
}

absl::StatusOr<SourcePtr> FileSource(const std::filesystem::path& path, bool keep_open) {
  ABSL_ASSIGN_OR_RETURN(auto file, Descriptor::Open(path));
  return std::make_shared<DiskFile>(path, std::move(file), keep_open);
}

SourcePtr MemorySource(std::string name, std::string_view bytes,
                       std::shared_ptr<const void> owner) {
  return std::make_shared<MemoryBytes>(std::move(name), bytes, std::move(owner));
}

SourcePtr RangeSource(SourcePtr whole, int64_t offset, int64_t length) {
  return std::make_shared<ByteRange>(std::move(whole), offset, length);
}

}  // namespace baton::serialization::internal
