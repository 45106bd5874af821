#include "baton/base/units.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace baton::base {
namespace {

constexpr std::string_view kPrefixes = "KMGT";

// The bytes in `unit`, which is in upper case, or 0 if it is no unit.
double UnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  const size_t index = kPrefixes.find(unit[0]);
  if (index == std::string_view::npos) return 0;
  const std::string_view rest = unit.substr(1);
  if (rest == "B") return std::pow(1000.0, index + 1);
  return rest.empty() || rest == "IB" ? std::pow(1024.0, index + 1) : 0;
}

}  // namespace

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  const std::string upper = absl::AsciiStrToUpper(absl::StripAsciiWhitespace(text));
  const size_t split = std::min(upper.find_first_not_of("0123456789. "), upper.size());
  const double unit = UnitBytes(upper.substr(split));
  double number = 0;
  if (unit == 0 || !absl::SimpleAtod(upper.substr(0, split), &number) || number * unit >= 0x1p63) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' is not a size such as 4096, 512MiB or 1.5GB"));
  }
  return static_cast<int64_t>(std::ceil(number * unit));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double scaled = static_cast<double>(bytes) / 1024;
  size_t index = 0;
  for (; scaled >= 1024 && index + 1 < kPrefixes.size(); ++index) scaled /= 1024;
  return absl::StrFormat("%.1f %ciB", scaled, kPrefixes[index]);
}

std::string FormatCount(int64_t count) {
  std::string text = absl::StrCat(count);
  const int first_digit = count < 0 ? 1 : 0;
  for (auto at = std::ssize(text) - 3; at > first_digit; at -= 3) text.insert(at, ",");
  return text;
}

}  // namespace baton::base
