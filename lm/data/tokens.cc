#include "baton/lm/data/tokens.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "baton/base/files.h"
#include "baton/lm/data/cache.h"
#include "baton/loop/late_progress.h"

namespace baton::lm::internal {
namespace {

// The largest vocabularies in use have about a sixtieth as many ids.
constexpr uint64_t kMostIds = uint64_t{1} << 24;
constexpr int64_t kLongScan = int64_t{32} << 20;

template <typename T>
void Widen(const char* bytes, std::span<int64_t> out) {
  for (size_t i = 0; i < out.size(); ++i) {
    T token;
    std::memcpy(&token, bytes + i * sizeof(T), sizeof(T));
    out[i] = token;  // NOLINT(bugprone-signed-char-misuse): an int8 id is a number.
  }
}

void ReadShard(const MappedFile& file, const TokenLayout& layout, int64_t begin,
               std::span<int64_t> out) {
  const char* bytes = file.bytes().data() + layout.offset + begin * layout.width;
  switch (layout.width) {
    case 1:
      return layout.is_signed ? Widen<int8_t>(bytes, out) : Widen<uint8_t>(bytes, out);
    case 2:
      return layout.is_signed ? Widen<int16_t>(bytes, out) : Widen<uint16_t>(bytes, out);
    case 4:
      return layout.is_signed ? Widen<int32_t>(bytes, out) : Widen<uint32_t>(bytes, out);
    default:
      return Widen<int64_t>(bytes, out);
  }
}

// The checksum of tokens as if they were stored as `T`.
template <typename T>
class Checksum {
 public:
  void Extend(std::span<const int64_t> tokens) {
    narrow_.assign(tokens.begin(), tokens.end());
    crc_ = absl::ExtendCrc32c(
        crc_, {reinterpret_cast<const char*>(narrow_.data()), narrow_.size() * sizeof(T)});
  }
  uint32_t value() const { return static_cast<uint32_t>(crc_); }

 private:
  std::vector<T> narrow_;
  absl::crc32c_t crc_{0};
};

}  // namespace

void Tokens::Append(std::shared_ptr<const MappedFile> file, const TokenLayout& layout) {
  if (layout.count > 0) shards_.push_back({std::move(file), layout, size() + layout.count});
}

absl::Status Tokens::Read(int64_t begin, std::span<int64_t> out) const {
  for (auto shard = std::ranges::upper_bound(shards_, begin, {}, &Shard::end); !out.empty();
       ++shard) {
    ABSL_RETURN_IF_ERROR(shard->file->CheckIntact());
    const int64_t left = shard->end - begin;
    const int64_t count = std::min<int64_t>(left, std::ssize(out));
    ReadShard(*shard->file, shard->layout, shard->layout.count - left, out.first(count));
    out = out.subspan(count);
    begin += count;
  }
  return absl::OkStatus();
}

void Tokens::Release(int64_t end) const {
  for (const auto& [file, layout, shard_end] : shards_) {
    const int64_t count = std::clamp<int64_t>(end - shard_end + layout.count, 0, layout.count);
    file->Release(layout.offset + count * layout.width);
  }
}

absl::StatusOr<TokenScan> Tokens::ScanNow(std::optional<int> width) const {
  constexpr int64_t kBlock = 1 << 16;
  int64_t bytes = 0;
  bool wide = false;
  for (const Shard& shard : shards_) {
    bytes += shard.layout.count * shard.layout.width;
    wide |= shard.layout.width > 2;
  }
  loop::internal::LateProgress progress("Checking tokens", bytes);
  Checksum<uint8_t> as8;
  Checksum<uint16_t> as16;
  Checksum<uint32_t> as32;
  uint64_t largest = 0;  // Unsigned, so that a negative id is the largest of all.
  int64_t done = 0;
  std::vector<int64_t> block;
  for (const auto& [file, layout, end] : shards_) {
    for (int64_t at = 0; at < layout.count; at += kBlock) {
      block.resize(std::min(kBlock, layout.count - at));
      ReadShard(*file, layout, at, block);
      for (const int64_t id : block) largest = std::max<uint64_t>(largest, id);
      if (largest >= kMostIds) {
        const auto bad = std::ranges::find_if(block, [](uint64_t id) { return id >= kMostIds; });
        return absl::InvalidArgumentError(absl::StrCat(
            file->path().string(), " has the id ", *bad, " at token ", at + (bad - block.begin()),
            ", which no vocabulary has. It must hold only token ids, with no labels or padding"));
      }
      if (width == 1) as8.Extend(block);
      if (width.value_or(2) == 2) as16.Extend(block);
      if (wide) as32.Extend(block);
      file->Release(layout.offset + (at + std::ssize(block)) * layout.width);
      done += std::ssize(block) * layout.width;
      progress.Update(done);
    }
  }
  const int used = width.value_or(largest <= UINT16_MAX ? 2 : 4);
  const uint32_t checksum = used == 1 ? as8.value() : used == 2 ? as16.value() : as32.value();
  return TokenScan{static_cast<int64_t>(largest),
                   absl::StrFormat("%d tokens with checksum %08x", size(), checksum)};
}

absl::StatusOr<TokenScan> Tokens::Scan(std::optional<int> width) const {
  if (size() < kLongScan) return ScanNow(width);
  std::string key = absl::StrCat("lm scan, version 1\n", width.value_or(0), "\n");
  for (const auto& [file, layout, end] : shards_) {
    absl::StrAppend(&key, file->version(), " ", layout.offset, " ", layout.width, " ",
                    layout.is_signed ? "signed\n" : "unsigned\n");
  }
  const auto build = [&](const std::filesystem::path& to) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const TokenScan scan, ScanNow(width));
    return base::WriteFile(to, absl::StrCat(scan.largest, " ", scan.fingerprint));
  };
  ABSL_ASSIGN_OR_RETURN(const auto path, CachedIfPossible(key, build));
  ABSL_ASSIGN_OR_RETURN(const std::string saved, base::ReadFile(path));
  const std::pair<std::string, std::string> parts = absl::StrSplit(saved, absl::MaxSplits(' ', 1));
  TokenScan scan = {.fingerprint = parts.second};
  if (absl::SimpleAtoi(parts.first, &scan.largest)) return scan;
  return absl::DataLossError(absl::StrCat(path.parent_path().string(), " is damaged. Delete it"));
}

}  // namespace baton::lm::internal
