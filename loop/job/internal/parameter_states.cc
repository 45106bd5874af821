#include "baton/loop/job/internal/parameter_states.h"

#include <c10/core/GradMode.h>

#include "absl/status/status_macros.h"

namespace baton::loop::internal {

using serialization::Value;

const module::NamedTensors& ParameterStates::Get(
    const std::string& name, absl::FunctionRef<at::Tensor(const at::Tensor&)> make) {
  const c10::AutoGradMode no_grad(false);
  module::NamedTensors& state = states_[name];
  for (const auto& parameter : pipeline_.stack().parameters()) {
    if (!parameter->defined() || state.contains(parameter.key())) continue;
    const at::Tensor made = make(parameter.value());
    if (!made.defined()) continue;
    TORCH_CHECK(made.layout() == at::kStrided && !made.is_quantized(), "the state of '",
                parameter.key(), "' is not dense");
    // A copy, since `make` may return the parameter itself, or one tensor for them all.
    state.insert(parameter.key(), made.detach().to(parameter->device(), made.scalar_type(), false,
                                                   /*copy=*/true, at::MemoryFormat::Contiguous));
  }
  return state;
}

const module::NamedTensors* ParameterStates::Find(const std::string& name) const {
  const auto found = states_.find(name);
  return found == states_.end() ? nullptr : &found->second;
}

void ParameterStates::AppendShare(std::vector<serialization::Shard>& share) const {
  for (const auto& [name, state] : states_) {
    for (const auto& item : state) {
      if (pipeline_.HoldersOf(item.key()).rank() != 0) continue;
      share.push_back({{kEntry, name, item.key()}, item.value(), {}, {}});
    }
  }
}

absl::Status ParameterStates::Restore(const Value& checkpoint) {
  const Value* sets = checkpoint.Find(kEntry);
  if (sets == nullptr) return absl::OkStatus();
  for (const auto& [name, saved] : sets->entries()) {
    module::NamedTensors& state = states_[name.as_string()];
    for (const auto& parameter : pipeline_.stack().parameters()) {
      const Value* entry = saved.Find(parameter.key());
      if (entry == nullptr) continue;
      ABSL_ASSIGN_OR_RETURN(const at::Tensor tensor, entry->tensor().Materialize());
      state.insert(parameter.key(), tensor.to(parameter->device()));
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
