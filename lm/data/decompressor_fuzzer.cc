// Fuzzes decompression: any bytes end without a fault, and what is compressed here comes back
// whole, or fails if it is cut off.

#include <zlib.h>
#include <zstd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "baton/lm/data/decompressor.h"

namespace baton::lm::internal {
namespace {

// At most about a megabyte of the contents.
std::optional<std::string> Unpack(std::string_view bytes) {
  Decompressor contents(bytes);
  std::string result;
  while (result.size() < size_t{1} << 20) {
    const auto block = contents.Next();
    if (!block.ok()) return std::nullopt;
    if (block->empty()) break;
    result += *block;
  }
  return result;
}

std::string Gzip(std::string text) {
  z_stream stream = {};
  deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 1, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()) + 32, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Zstd(std::string_view text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

void Fuzz(std::string_view bytes) {
  Unpack(bytes);
  if (bytes.empty()) return;
  const auto choice = static_cast<uint8_t>(bytes[0]);
  const std::string text(bytes);
  const std::string frame = choice % 2 == 0 ? Gzip(text) : Zstd(text);
  const std::string two = frame + frame;
  if (Unpack(two) != text + text) std::abort();
  if (Unpack(std::string_view(two).substr(0, frame.size() + 1 + choice % (frame.size() - 1)))) {
    std::abort();
  }
}

}  // namespace
}  // namespace baton::lm::internal

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  baton::lm::internal::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
