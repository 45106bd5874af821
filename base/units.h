// Parsing and formatting byte sizes and counts as people write them.
//
//   ABSL_ASSIGN_OR_RETURN(const int64_t bytes, base::ParseBytes("1536MiB"));
//   std::cout << base::FormatBytes(bytes);  // "1.5 GiB"
#ifndef BATON_BASE_UNITS_H_
#define BATON_BASE_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::base {

// Parses a size such as "4096", "512MiB" or "1.5 GB", in upper or lower case, and rounds it up to
// whole bytes. KiB to TiB, and a bare K to T, are powers of 1024; kB to TB are powers of 1000.
// Returns InvalidArgument for other text, or a size that overflows int64.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// Formats a size in powers of 1024, as in "512 B" or "1.5 MiB".
std::string FormatBytes(int64_t bytes);

// Formats a count with commas, as in "1,234,567".
std::string FormatCount(int64_t count);

}  // namespace baton::base

#endif  // BATON_BASE_UNITS_H_
