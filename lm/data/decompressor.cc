#include "baton/lm/data/decompressor.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::lm::internal {
namespace {

bool IsGzip(std::string_view bytes) { return bytes.starts_with("\x1F\x8B\x08"); }

bool IsZstd(std::string_view bytes) {
  // pzstd starts a file with a skippable frame.
  return bytes.starts_with("\x28\xB5\x2F\xFD") ||
         (bytes.size() >= 4 && (bytes[0] & 0xF0) == 0x50 && bytes.substr(1, 3) == "\x2A\x4D\x18");
}

absl::Status Damaged(std::string_view format, const char* why) {
  return absl::DataLossError(absl::StrCat("is a damaged ", format, " file (",
                                          why != nullptr ? why : "unknown cause",
                                          "). Copy or download it again"));
}

}  // namespace

struct Decompressor::Codec {
  explicit Codec(bool is_gzip) {
    if (is_gzip) {
      if (inflateInit2(&gzip, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();
      return;
    }
    zstd = ZSTD_createDCtx();
    if (zstd == nullptr) throw std::bad_alloc();
    // Files made with `zstd --long=31` pass the default limit.
    ZSTD_DCtx_setParameter(zstd, ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() {
    if (zstd != nullptr) {
      ZSTD_freeDCtx(zstd);
    } else {
      inflateEnd(&gzip);
    }
  }

  // Takes from `input` and adds to `block` from `filled` on. Returns whether a frame has ended.
  absl::StatusOr<bool> Step(std::string_view& input, std::string& block, size_t& filled) {
    if (zstd != nullptr) {
      ZSTD_inBuffer in = {input.data(), input.size(), 0};
      ZSTD_outBuffer out = {block.data(), block.size(), filled};
      const size_t result = ZSTD_decompressStream(zstd, &out, &in);
      if (ZSTD_isError(result) != 0) return Damaged("zstd", ZSTD_getErrorName(result));
      input.remove_prefix(in.pos);
      filled = out.pos;
      return result == 0;
    }
    const size_t offered = std::min<size_t>(input.size(), 1 << 30);
    gzip.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    gzip.avail_in = offered;
    gzip.next_out = reinterpret_cast<Bytef*>(block.data() + filled);
    gzip.avail_out = block.size() - filled;
    const int result = inflate(&gzip, Z_NO_FLUSH);
    input.remove_prefix(offered - gzip.avail_in);
    filled = block.size() - gzip.avail_out;
    if (result == Z_OK || result == Z_BUF_ERROR) return false;
    if (result != Z_STREAM_END) return Damaged("gzip", gzip.msg);
    inflateReset(&gzip);
    // Zeros may pad a member.
    input.remove_prefix(std::min(input.find_first_not_of('\0'), input.size()));
    return true;
  }

  z_stream gzip = {};
  ZSTD_DCtx* zstd = nullptr;
};

bool IsCompressed(std::string_view bytes) { return IsGzip(bytes) || IsZstd(bytes); }

Decompressor::Decompressor(std::string_view bytes) : size_(bytes.size()), rest_(bytes) {
  if (!IsCompressed(bytes)) return;
  codec_ = std::make_unique<Codec>(IsGzip(bytes));
  block_.resize(kBlock);
}

Decompressor::~Decompressor() = default;

absl::StatusOr<std::string_view> Decompressor::Next() {
  if (codec_ == nullptr) {
    const std::string_view block = rest_.substr(0, kBlock);
    rest_.remove_prefix(block.size());
    return block;
  }
  size_t filled = 0;
  while (filled < kBlock && (within_frame_ || !rest_.empty())) {
    const size_t before = consumed() + filled;
    ABSL_ASSIGN_OR_RETURN(const bool ended, codec_->Step(rest_, block_, filled));
    within_frame_ = !ended;
    if (within_frame_ && consumed() + filled == before) {
      return absl::DataLossError(
          "is cut off: its compressed data ends early. Copy or download it again");
    }
  }
  return std::string_view(block_).substr(0, filled);
}

}  // namespace baton::lm::internal
