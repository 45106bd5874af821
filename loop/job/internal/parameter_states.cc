#include "baton/loop/job/internal/parameter_states.h"

#include <c10/core/GradMode.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/dist/pipeline/internal/placements.h"
#include "baton/loop/job/internal/parts.h"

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
    TORCH_CHECK(made.sizes() == parameter->sizes() ||
                    pipeline_.placements().Of(parameter.key()).extent.is_whole(),
                "ranks divide '", parameter.key(), "', so its state must have its shape");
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
      const dist::internal::Placement& placement = pipeline_.placements().Of(item.key());
      if (!placement.writes()) continue;
      AppendPart({kEntry, name, item.key()}, item.value(), placement.extent, share);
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
      const auto part =
          ReadPart(entry->tensor(), pipeline_.placements().Of(parameter.key()).extent);
      ABSL_RETURN_IF_ERROR(base::Within(
          absl::StrCat("the state '", name.as_string(), "' of '", parameter.key(), "'"),
          part.status()));
      state.insert(parameter.key(), part->to(parameter->device()));
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
