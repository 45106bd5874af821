// Byte sizes and counts as people write them.
#ifndef BATON_BASE_UNITS_H_
#define BATON_BASE_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::base {

// Reads "4096", "512MiB" or "1.5 GB", in any case. KiB to TiB, and a bare K to T, are powers of
// 1024; kB to TB are powers of 1000.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// "512 B", "1.5 MiB".
std::string FormatBytes(int64_t bytes);

// "1,234,567".
std::string FormatCount(int64_t count);

}  // namespace baton::base

#endif  // BATON_BASE_UNITS_H_
