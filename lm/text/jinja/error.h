// How the engine stops. `Error` is thrown anywhere inside it, and `Template` returns it as a
// status.
//
//   if (divisor == 0) Fail("division by zero");
//   Refuse("the filter 'wordwrap'");
#ifndef BATON_LM_TEXT_JINJA_ERROR_H_
#define BATON_LM_TEXT_JINJA_ERROR_H_

#include <stdexcept>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace baton::lm::internal::jinja {

struct Error : std::runtime_error {
  Error(absl::StatusCode code, const std::string& message)
      : std::runtime_error(message), code(code) {}

  absl::StatusCode code;
};

// Stops where Jinja would stop too.
template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Error(absl::StatusCode::kInvalidArgument, absl::StrCat(parts...));
}

// Stops at a construct that Jinja may know and this engine does not. `parts` name it.
template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw Error(absl::StatusCode::kUnimplemented, absl::StrCat(parts..., " is not supported"));
}

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_ERROR_H_
