#include "baton/module/name_scope.h"

#include <ATen/record_function.h>

#include <exception>
#include <stdexcept>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/base/trace.h"

namespace baton::module {
namespace {

thread_local std::string current;

// An error that already names its scope.
struct NamedError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace

void internal::RunInNameScope(std::string_view name, absl::FunctionRef<void()> fn) {
  if (name.empty()) return fn();
  const absl::Cleanup leave = [size = current.size()] { current.resize(size); };
  absl::StrAppend(&current, current.empty() ? "" : ".", name);
  const std::string path = current;  // Inner scopes may move `current`.
  const base::TraceScope trace(path);
  RECORD_USER_SCOPE(path.c_str());
  try {
    fn();
  } catch (const NamedError&) {
    throw;
  } catch (const std::exception& error) {
    std::throw_with_nested(
        NamedError(absl::StrCat("in '", path, "': ", base::FromException(error).message())));
  }
}

std::string CurrentNameScope() { return current; }

HookHandle AddNameScopes(Hooks hooks) { return hooks.Around(internal::RunInNameScope); }

}  // namespace baton::module
