#include "baton/serialization/internal/decompress.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::serialization::internal {
namespace {

constexpr int64_t kStreamBuffer = int64_t{1} << 16;

enum class Codec : uint8_t { kDeflate, kZstd };

// A decompressor that is part of the way through a stream.
class Cursor {
 public:
  explicit Cursor(Codec codec) {
    if (codec == Codec::kZstd) zstd_ = ZSTD_createDCtx();
    if (codec == Codec::kZstd ? zstd_ == nullptr : inflateInit2(&zlib_, -MAX_WBITS) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() {
    if (zstd_ == nullptr) inflateEnd(&zlib_);
    ZSTD_freeDCtx(zstd_);
  }

  int64_t position() const { return position_; }

  // Fills `out`, or less of it if the stream ends.
  absl::Status Pull(const Source& from, std::span<char> out) {
    while (!out.empty() && !ended_) {
      if (pending_.empty() && fetched_ < from.size()) {
        input_.resize(std::min(kStreamBuffer, from.size() - fetched_));
        ABSL_RETURN_IF_ERROR(from.Read(fetched_, input_));
        fetched_ += std::ssize(input_);
        pending_ = input_;
      }
      const size_t before = pending_.size() + out.size();
      const size_t room = out.size();
      const char* error = zstd_ != nullptr ? StepZstd(out, fetched_ == from.size()) : StepZlib(out);
      if (error != nullptr) return from.Damaged(absl::StrCat("corrupt compressed data: ", error));
      position_ += static_cast<int64_t>(room - out.size());
      if (!ended_ && pending_.size() + out.size() == before) {
        return from.Damaged("the compressed data is cut off");
      }
    }
    return absl::OkStatus();
  }

  absl::Status SkipTo(const Source& from, int64_t target) {
    std::string scratch(std::min(kStreamBuffer, target - position_), '\0');
    while (position_ < target && !ended_) {
      const int64_t length = std::min(kStreamBuffer, target - position_);
      ABSL_RETURN_IF_ERROR(Pull(from, std::span(scratch).first(length)));
    }
    return absl::OkStatus();
  }

 private:
  // Each step advances `pending_` and `out`, and returns the library's complaint or null.
  const char* StepZstd(std::span<char>& out, bool last_input) {
    ZSTD_inBuffer input = {pending_.data(), pending_.size(), 0};
    ZSTD_outBuffer output = {out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(zstd_, &output, &input);
    if (ZSTD_isError(result) != 0) return ZSTD_getErrorName(result);
    pending_ = pending_.subspan(input.pos);
    out = out.subspan(output.pos);
    ended_ = result == 0 && last_input && pending_.empty();
    return nullptr;
  }

  const char* StepZlib(std::span<char>& out) {
    const auto room = static_cast<uInt>(std::min<size_t>(out.size(), size_t{1} << 30));
    zlib_.next_in = reinterpret_cast<Bytef*>(pending_.data());
    zlib_.avail_in = pending_.size();
    zlib_.next_out = reinterpret_cast<Bytef*>(out.data());
    zlib_.avail_out = room;
    const int result = inflate(&zlib_, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      return zlib_.msg != nullptr ? zlib_.msg : zError(result);
    }
    pending_ = pending_.last(zlib_.avail_in);
    out = out.subspan(room - zlib_.avail_out);
    ended_ = result == Z_STREAM_END;
    return nullptr;
  }

  z_stream zlib_ = {};
  ZSTD_DCtx* zstd_ = nullptr;
  std::string input_;
  std::span<char> pending_;
  int64_t fetched_ = 0;
  int64_t position_ = 0;
  bool ended_ = false;
};

// The cursors of the latest reads, so that the next slice resumes where the last one stopped. One
// pool for the process bounds their memory however many compressed chunks are open.
class CursorPool {
 public:
  static CursorPool& Get() {
    static auto* const pool = new CursorPool;
    return *pool;
  }

  // The cursor of `stream` nearest before `offset`, or null.
  std::unique_ptr<Cursor> Take(uint64_t stream, int64_t offset) {
    const std::lock_guard lock(mutex_);
    auto best = idle_.end();
    for (auto it = idle_.begin(); it != idle_.end(); ++it) {
      if (it->first != stream || it->second->position() > offset) continue;
      if (best == idle_.end() || it->second->position() > best->second->position()) best = it;
    }
    if (best == idle_.end()) return nullptr;
    auto cursor = std::move(best->second);
    idle_.erase(best);
    return cursor;
  }

  void Put(uint64_t stream, std::unique_ptr<Cursor> cursor) {
    const std::lock_guard lock(mutex_);
    idle_.emplace_back(stream, std::move(cursor));
    if (idle_.size() > kCapacity) idle_.pop_front();
  }

  void Drop(uint64_t stream) {
    const std::lock_guard lock(mutex_);
    idle_.remove_if([&](const auto& entry) { return entry.first == stream; });
  }

 private:
  static constexpr size_t kCapacity = 32;

  std::mutex mutex_;
  std::list<std::pair<uint64_t, std::unique_ptr<Cursor>>> idle_;
};

class Decompressed final : public Source {
 public:
  Decompressed(SourcePtr compressed, Codec codec, int64_t size)
      : Source(size), compressed_(std::move(compressed)), codec_(codec) {
    static std::atomic<uint64_t> streams = 0;
    stream_ = streams++;
  }
  ~Decompressed() override { CursorPool::Get().Drop(stream_); }

  std::string name() const override { return compressed_->name(); }
  bool sequential() const override { return true; }

 private:
  absl::Status ReadInside(int64_t offset, std::span<char> out, int) const override {
    auto cursor = CursorPool::Get().Take(stream_, offset);
    if (!cursor) cursor = std::make_unique<Cursor>(codec_);
    ABSL_RETURN_IF_ERROR(cursor->SkipTo(*compressed_, offset));
    ABSL_RETURN_IF_ERROR(cursor->Pull(*compressed_, out));
    if (cursor->position() != offset + std::ssize(out)) {
      return Damaged("the compressed data is shorter than its stated size");
    }
    if (cursor->position() < size()) CursorPool::Get().Put(stream_, std::move(cursor));
    return absl::OkStatus();
  }

  SourcePtr compressed_;
  Codec codec_;
  uint64_t stream_;
};

}  // namespace

SourcePtr InflatedSource(SourcePtr compressed, int64_t size) {
  return std::make_shared<Decompressed>(std::move(compressed), Codec::kDeflate, size);
}

absl::StatusOr<SourcePtr> ZstdSource(SourcePtr compressed, int64_t max_size) {
  Cursor cursor(Codec::kZstd);
  ABSL_RETURN_IF_ERROR(
      cursor.SkipTo(*compressed, std::clamp<int64_t>(max_size, 0, INT64_MAX - 1) + 1));
  if (cursor.position() > max_size) {
    return absl::ResourceExhaustedError(absl::StrCat(
        compressed->name(), ": decompresses to more than the limit of ", max_size, " bytes"));
  }
  return std::make_shared<Decompressed>(std::move(compressed), Codec::kZstd, cursor.position());
}

}  // namespace baton::serialization::internal
