// Nested dotted names for parts of a forward pass. They appear in LibTorch's profiler, in Baton's
// trace and in error messages.
//
//   const module::HookHandle names = module::AddNameScopes(stack.hooks());
//   // In the layer "h.0", this is "h.0.softmax":
//   return module::InNameScope("softmax", [&] { return scores.softmax(-1); });
#ifndef BATON_MODULE_NAME_SCOPE_H_
#define BATON_MODULE_NAME_SCOPE_H_

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "baton/module/hooks.h"

namespace baton::module {
namespace internal {
void RunInNameScope(std::string_view name, absl::FunctionRef<void()> fn);
}  // namespace internal

// Returns the names of the scopes that this thread is in, joined by dots.
std::string CurrentNameScope();

// Runs `fn` in a scope called `name`, and returns its result. A `std::exception` is rethrown as a
// `std::runtime_error` that names the innermost scope, with the original nested in it. An empty
// `name` adds no scope.
template <typename Fn>
auto InNameScope(std::string_view name, Fn&& fn) {
  if constexpr (std::is_void_v<decltype(fn())>) {
    internal::RunInNameScope(name, fn);
  } else {
    std::optional<std::decay_t<decltype(fn())>> result;
    internal::RunInNameScope(name, [&] { result.emplace(fn()); });
    return std::move(result).value();
  }
}

// Runs each layer of `hooks` in a scope of its name, for as long as the handle lives.
HookHandle AddNameScopes(Hooks hooks);

}  // namespace baton::module

#endif  // BATON_MODULE_NAME_SCOPE_H_
