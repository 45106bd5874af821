#include "baton/loop/job/internal/user_state.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"

namespace baton::loop::internal {

using serialization::Value;

absl::StatusOr<Value> SaveUserState(const JobOptions& options, const Callbacks& callbacks) {
  Value objects = Value::Dict();
  for (const auto& [name, object] : options.state) {
    ABSL_ASSIGN_OR_RETURN(Value state, object->SaveState());
    objects.Set(name, std::move(state));
  }
  ABSL_ASSIGN_OR_RETURN(const Value of_callbacks, callbacks.SaveState());
  Value entries = Value::Dict({{"state", objects}, {"callbacks", of_callbacks}});
  entries.RemoveIf([](const Value& /*key*/, const Value& entry) { return entry.size() == 0; });
  return entries.MapTensors([](const serialization::LazyTensor& tensor) {
    return tensor.in_memory() != nullptr ? Value(tensor.in_memory()->detach().clone()) : tensor;
  });
}

absl::Status LoadUserState(const Value& checkpoint, const JobOptions& options,
                           Callbacks& callbacks) {
  for (const auto& [name, object] : options.state) {
    const Value* saved = checkpoint.FindPath({"state", name});
    ABSL_RETURN_IF_ERROR(base::Within(
        absl::StrCat("the state '", name, "'"),
        saved == nullptr ? absl::NotFoundError("it is not there") : object->LoadState(*saved)));
  }
  const Value* states = checkpoint.Find("callbacks");
  return states == nullptr ? absl::OkStatus() : callbacks.LoadState(*states);
}

}  // namespace baton::loop::internal
