// Adding context to a status, and turning exceptions into one at a library's boundary.
//
//   return Within(absl::StrCat("layer ", name), Catching([&] { layer.Forward(values); }));
#ifndef BATON_BASE_ERRORS_H_
#define BATON_BASE_ERRORS_H_

#include <exception>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"

namespace baton::base {

// Returns `status` with "`context`: " before its message, and the same code and payloads. OK stays
// OK.
absl::Status Within(std::string_view context, const absl::Status& status);

// Returns an Internal error with the exception's message, less the backtrace that LibTorch appends.
// A `std::bad_alloc` becomes ResourceExhausted.
absl::Status FromException(const std::exception& exception);

// Calls `fn`, which returns nothing, a Status or a StatusOr. If it throws a `std::exception`,
// returns `FromException` of that.
template <typename Fn, typename Result = std::invoke_result_t<Fn&>>
std::conditional_t<std::is_void_v<Result>, absl::Status, Result> Catching(Fn&& fn) {
  try {
    if constexpr (std::is_void_v<Result>) {
      fn();
      return absl::OkStatus();
    } else {
      return fn();
    }
  } catch (const std::exception& exception) {
    return FromException(exception);
  }
}

}  // namespace baton::base

#endif  // BATON_BASE_ERRORS_H_
