#include "baton/loop/optimizer_state.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/Type.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"

namespace baton::loop {
namespace {

namespace optim = torch::optim;

// A state object, with the fields of it that the optimizer's options put to use.
struct Fields {
  const char* kind;
  std::unique_ptr<optim::OptimizerParamState> state;
  int64_t* step = nullptr;
  std::vector<std::pair<std::string, at::Tensor*>> tensors;
  // For an optimizer that cannot step without state: the value that its tensors start from.
  std::optional<double> initial;
};

template <typename State, typename Options>
Fields FieldsOf(const char* kind, const optim::OptimizerOptions& erased_options,
                const optim::OptimizerParamState* current) {
  const auto& options = dynamic_cast<const Options&>(erased_options);
  auto state = std::make_unique<State>();
  if (current != nullptr) *state = dynamic_cast<const State&>(*current);
  Fields fields{.kind = kind};
  const auto add = [&](const char* name, at::Tensor& tensor) {
    fields.tensors.emplace_back(name, &tensor);
  };
  if constexpr (requires { state->step(); }) fields.step = &state->step();
  if constexpr (requires { state->exp_avg(); }) {
    add("exp_avg", state->exp_avg());
    add("exp_avg_sq", state->exp_avg_sq());
    if (options.amsgrad()) add("max_exp_avg_sq", state->max_exp_avg_sq());
  }
  if constexpr (requires { state->square_avg(); }) {
    add("square_avg", state->square_avg());
    if (options.centered()) add("grad_avg", state->grad_avg());
  }
  if constexpr (requires { state->momentum_buffer(); }) {
    if (options.momentum() != 0) add("momentum_buffer", state->momentum_buffer());
  }
  if constexpr (requires { state->sum(); }) {
    add("sum", state->sum());
    fields.initial = options.initial_accumulator_value();
  }
  fields.state = std::move(state);
  return fields;
}

// A shallow copy of the parameter's state, or a blank one.
absl::StatusOr<Fields> CopyState(const optim::Optimizer& optimizer, const at::Tensor& parameter) {
  const auto holder = std::ranges::find_if(optimizer.param_groups(), [&](const auto& group) {
    return std::ranges::any_of(group.params(),
                               [&](const at::Tensor& held) { return held.is_same(parameter); });
  });
  if (holder == optimizer.param_groups().end()) {
    return absl::NotFoundError("the optimizer does not hold this parameter");
  }
  const optim::OptimizerOptions& options = holder->options();
  const auto entry = optimizer.state().find(parameter.unsafeGetTensorImpl());
  const auto* state = entry == optimizer.state().end() ? nullptr : entry->second.get();
  if (dynamic_cast<const optim::SGD*>(&optimizer) != nullptr) {
    return FieldsOf<optim::SGDParamState, optim::SGDOptions>("SGD", options, state);
  }
  if (dynamic_cast<const optim::Adam*>(&optimizer) != nullptr) {
    return FieldsOf<optim::AdamParamState, optim::AdamOptions>("Adam", options, state);
  }
  if (dynamic_cast<const optim::AdamW*>(&optimizer) != nullptr) {
    return FieldsOf<optim::AdamWParamState, optim::AdamWOptions>("AdamW", options, state);
  }
  if (dynamic_cast<const optim::RMSprop*>(&optimizer) != nullptr) {
    return FieldsOf<optim::RMSpropParamState, optim::RMSpropOptions>("RMSprop", options, state);
  }
  if (dynamic_cast<const optim::Adagrad*>(&optimizer) != nullptr) {
    return FieldsOf<optim::AdagradParamState, optim::AdagradOptions>("Adagrad", options, state);
  }
  return absl::UnimplementedError(
      absl::StrCat("cannot save or restore the state of ", c10::demangle(typeid(optimizer).name()),
                   "; use SGD, Adam, AdamW, RMSprop or Adagrad, or a subclass of one"));
}

absl::Status CheckNames(const Fields& fields, const module::NamedTensors& state) {
  std::vector<std::string> wanted;
  if (fields.step != nullptr) wanted.emplace_back("step");
  for (const auto& [name, tensor] : fields.tensors) wanted.push_back(name);
  const std::vector<std::string> given = state.keys();
  if (std::ranges::is_permutation(wanted, given)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the state has {", absl::StrJoin(given, ", "), "}, but ", fields.kind,
                   " with these options keeps {", absl::StrJoin(wanted, ", "),
                   "}; use the optimizer and options that it was saved from"));
}

absl::StatusOr<int64_t> ReadStep(const at::Tensor& tensor) {
  const double step = tensor.defined() && tensor.numel() == 1 ? tensor.item<double>() : -1;
  if (step >= 0 && step <= 0x1p53 && step == std::trunc(step)) return static_cast<int64_t>(step);
  return absl::InvalidArgumentError("the state's step is not one whole number of at least 0");
}

absl::Status Fill(const Fields& fields, const at::Tensor& parameter,
                  const module::NamedTensors& state) {
  ABSL_RETURN_IF_ERROR(CheckNames(fields, state));
  if (fields.step != nullptr) {
    ABSL_ASSIGN_OR_RETURN(*fields.step, ReadStep(state["step"]));
  }
  for (const auto& [name, tensor] : fields.tensors) {
    const at::Tensor& given = state[name];
    if (!given.defined() || given.sizes() != parameter.sizes()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the state's ", name, " has shape [", absl::StrJoin(given.sizes(), ", "),
                       "], but the parameter has [", absl::StrJoin(parameter.sizes(), ", "), "]"));
    }
    *tensor = at::empty_like(parameter).copy_(given);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<module::NamedTensors> OptimizerState(const optim::Optimizer& optimizer,
                                                    const at::Tensor& parameter) {
  return base::Catching([&]() -> absl::StatusOr<module::NamedTensors> {
    ABSL_ASSIGN_OR_RETURN(const Fields fields, CopyState(optimizer, parameter));
    module::NamedTensors state;
    if (fields.step != nullptr) {
      const int64_t step = *fields.step;
      if (step == 0) return state;
      state.insert("step", at::scalar_tensor(step, step <= 1 << 24 ? at::kFloat : at::kDouble));
    }
    for (const auto& [name, tensor] : fields.tensors) {
      if (tensor->defined()) state.insert(name, *tensor);
    }
    return state;
  });
}

absl::Status SetOptimizerState(optim::Optimizer& optimizer, const at::Tensor& parameter,
                               const module::NamedTensors& state) {
  return base::Catching([&]() -> absl::Status {
    const c10::AutoGradMode no_grad(false);
    ABSL_ASSIGN_OR_RETURN(Fields fields, CopyState(optimizer, parameter));
    if (!state.is_empty()) {
      ABSL_RETURN_IF_ERROR(Fill(fields, parameter, state));
    } else if (fields.initial) {
      *fields.step = 0;
      for (const auto& [name, tensor] : fields.tensors) {
        *tensor = at::full_like(parameter, *fields.initial);
      }
    } else {
      optimizer.state().erase(parameter.unsafeGetTensorImpl());
      return absl::OkStatus();
    }
    optimizer.state()[parameter.unsafeGetTensorImpl()] = std::move(fields.state);
    return absl::OkStatus();
  });
}

absl::StatusOr<module::NamedTensors> OptimizerStates(const optim::Optimizer& optimizer,
                                                     const module::NamedTensors& parameters) {
  module::NamedTensors states;
  for (const auto& parameter : parameters) {
    const auto state = OptimizerState(optimizer, *parameter);
    if (absl::IsNotFound(state.status())) continue;
    ABSL_RETURN_IF_ERROR(base::Within(parameter.key(), state.status()));
    for (const auto& field : *state) states.insert(parameter.key() + "." + field.key(), *field);
  }
  return states;
}

absl::Status SetOptimizerStates(optim::Optimizer& optimizer, const module::NamedTensors& parameters,
                                const module::NamedTensors& states) {
  std::map<std::string, module::NamedTensors> by_parameter;
  for (const auto& field : states) {
    const size_t dot = field.key().rfind('.');
    const std::string owner = field.key().substr(0, dot);
    if (dot == std::string::npos || !parameters.contains(owner)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the optimizer state ", field.key(), " is of no parameter of this model"));
    }
    by_parameter[owner].insert(field.key().substr(dot + 1), *field);
  }
  for (const auto& parameter : parameters) {
    const module::NamedTensors& state = by_parameter[parameter.key()];
    const absl::Status status = SetOptimizerState(optimizer, *parameter, state);
    if (absl::IsNotFound(status) && state.is_empty()) continue;
    ABSL_RETURN_IF_ERROR(base::Within(parameter.key(), status));
  }
  return absl::OkStatus();
}

}  // namespace baton::loop
