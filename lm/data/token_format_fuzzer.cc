// Fuzzes the headers of token files. A layout that is accepted must end where the file does.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/lm/data/token_format.h"

namespace baton::lm::internal {
namespace {

void Check(const absl::StatusOr<TokenLayout>& layout, int64_t bytes) {
  if (!layout.ok()) return;
  if (layout->offset < 0 || layout->count < 0) std::abort();
  if (layout->offset + layout->count * layout->width != bytes) std::abort();
}

void Fuzz(std::string_view bytes) {
  Check(ReadTokenLayout(bytes), std::ssize(bytes));
  Check(ReadMegatronLayout(bytes, 16), 16);
  // The bytes as a NumPy header of the right length, and as the start of an llm.c header.
  std::string numpy("\x93NUMPY\x01\x00", 8);
  const std::string_view header = bytes.substr(0, 255);
  numpy.append({static_cast<char>(header.size()), '\0'}).append(header).append(8, '\1');
  Check(ReadTokenLayout(numpy), std::ssize(numpy));
  std::string llmc(bytes);
  llmc.resize(std::max<size_t>(llmc.size(), 1032));
  Check(ReadTokenLayout(llmc), std::ssize(llmc));
}

}  // namespace
}  // namespace baton::lm::internal

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  baton::lm::internal::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
