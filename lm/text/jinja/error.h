// Errors inside the interpreter. Any part of it may throw `Error`, which `Template` returns as a
// status. In this folder's comments, "fails" means a call of `Fail`, and "refuses" one of `Refuse`.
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

// Throws an `InvalidArgument` error, for a case in which Jinja would raise an error too.
template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Error(absl::StatusCode::kInvalidArgument, absl::StrCat(parts...));
}

// Throws an `Unimplemented` error, for a construct that Jinja may support and this interpreter does
// not. `parts` name the construct.
template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw Error(absl::StatusCode::kUnimplemented, absl::StrCat(parts..., " is not supported"));
}

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_ERROR_H_
