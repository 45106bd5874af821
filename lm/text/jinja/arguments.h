// The arguments of a call, and their binding to parameters as Python does it.
//
//   const auto [separator, limit] = arguments.Bind({"sep", "maxsplit"});
//   if (limit) ...
#ifndef BATON_LM_TEXT_JINJA_ARGUMENTS_H_
#define BATON_LM_TEXT_JINJA_ARGUMENTS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

struct Arguments {
  // Returns the argument given for each of `parameters`, by position or by name. Throws `Error` if
  // one of the first `required` parameters has none.
  template <size_t N>
  std::array<std::optional<Value>, N> Bind(const std::string_view (&parameters)[N],
                                           size_t required = 0) const {
    std::array<std::optional<Value>, N> bound;
    BindInto(parameters, bound);
    for (size_t i = 0; i < required; ++i) {
      if (!bound[i]) Fail("'", callee, "' needs the argument '", parameters[i], "'");
    }
    return bound;
  }

  void BindNone() const { BindInto({}, {}); }

  void BindInto(std::span<const std::string_view> parameters,
                std::span<std::optional<Value>> bound) const {
    if (positional.size() > parameters.size()) {
      Refuse("calling '", callee, "' with ", positional.size(), " arguments");
    }
    std::ranges::copy(positional, bound.begin());
    for (const auto& [name, value] : named) {
      const size_t at = std::ranges::find(parameters, name) - parameters.begin();
      if (at == parameters.size()) Refuse("the argument '", name, "' of '", callee, "'");
      if (bound[at]) Fail("'", callee, "' got the argument '", name, "' twice");
      bound[at] = value;
    }
  }

  std::string_view callee;  // The name of what is called, for error messages.
  Items positional;
  std::vector<std::pair<std::string_view, Value>> named;
};

// Whether an optional argument is there and is not none.
inline bool Given(const std::optional<Value>& argument) {
  return argument && !argument->is(Kind::kNone);
}

// Whether an optional argument is there and is true.
inline bool Enabled(const std::optional<Value>& argument) { return argument && argument->IsTrue(); }

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_ARGUMENTS_H_
