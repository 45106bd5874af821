// Reading Abseil flags within bounds, and keeping the first error.
//
//   FlagChecker check;
//   const int64_t steps = check.Given(FLAGS_steps, 1, 1000).value_or(100);
//   ABSL_RETURN_IF_ERROR(check.status());
#ifndef BATON_BASE_FLAG_CHECKER_H_
#define BATON_BASE_FLAG_CHECKER_H_

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/command_line.h"

namespace baton::base::internal {

// Formats an argument for an error message: in quotes, in ASCII, and cut short.
inline std::string QuoteArgument(std::string_view text) {
  constexpr size_t kLongest = 60;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "..." : "\"");
}

// Checks flags one after another. `status()` is the first failure, as a `UsageError`.
class FlagChecker {
 public:
  template <typename T>
  using Same = std::type_identity_t<T>;

  // Returns the flag's value, which must be from `least` to `most`.
  template <typename T>
  T Number(const absl::Flag<T>& flag, Same<T> least, Same<T> most) {
    return Within(flag.Name(), absl::GetFlag(flag), least, most);
  }

  // Like `Number`, for an optional flag. Returns nullopt if the flag is not set.
  template <typename T>
  std::optional<T> Given(const absl::Flag<std::optional<T>>& flag, Same<T> least, Same<T> most) {
    const std::optional<T> value = absl::GetFlag(flag);
    if (!value) return std::nullopt;
    return Within(flag.Name(), *value, least, most);
  }

  // Returns the flag's value, which must be one of `choices`.
  std::string Choice(const absl::Flag<std::string>& flag, const std::vector<std::string>& choices) {
    std::string value = absl::GetFlag(flag);
    Require(std::ranges::count(choices, value) > 0, "--", flag.Name(), " must be one of ",
            absl::StrJoin(choices, ", "), ", not ", QuoteArgument(value));
    return value;
  }

  // Fails if there are any `operands`. The message shows `example` as a flag to use instead.
  void NoOperands(const std::vector<std::string>& operands, std::string_view example) {
    if (operands.empty()) return;
    Require(false, "unexpected argument ", QuoteArgument(operands[0]),
            ". Every argument is a flag, as in ", example);
  }

  // Fails with `message` unless `holds`.
  template <typename... Parts>
  void Require(bool holds, const Parts&... message) {
    if (!holds) status_.Update(UsageError(absl::StrCat(message...)));
  }

  const absl::Status& status() const { return status_; }

 private:
  // Gives `least` in place of a bad value, so that later checks can compute with it.
  template <typename T>
  T Within(std::string_view name, T value, T least, T most) {
    const bool holds = value >= least && value <= most;  // False for NaN.
    Require(holds, "--", name, " must be from ", least, " to ", most, ", not ", value);
    return holds ? value : least;
  }

  absl::Status status_;
};

}  // namespace baton::base::internal

#endif  // BATON_BASE_FLAG_CHECKER_H_
