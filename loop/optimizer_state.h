// An optimizer's state, one parameter at a time, under the names that PyTorch saves it by.
//
//   absl::StatusOr<module::NamedTensors> state = OptimizerState(optimizer, weight);
//   absl::Status status = SetOptimizerState(resumed_optimizer, resumed_weight, *state);
//
// Serves LibTorch's SGD, Adam, AdamW, RMSprop and Adagrad, and their subclasses. Any other
// optimizer is an unimplemented error, and a parameter that it does not hold is a not-found error.
#ifndef BATON_LOOP_OPTIMIZER_STATE_H_
#define BATON_LOOP_OPTIMIZER_STATE_H_

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/module/values.h"

namespace baton::loop {

// Empty before the parameter's first step. "step" is a new 0-dimensional tensor: float32 as in
// PyTorch, or float64 once that would round it. The others ("exp_avg", "momentum_buffer"...) are
// the optimizer's own tensors, which its next step changes.
absl::StatusOr<module::NamedTensors> OptimizerState(const torch::optim::Optimizer& optimizer,
                                                    const at::Tensor& parameter);

// Replaces the state with a copy of `state` in the parameter's device, type and strides. An empty
// `state` means that there was no step yet. Names or shapes other than those that this optimizer
// keeps with its options are an invalid-argument error, which changes nothing.
absl::Status SetOptimizerState(torch::optim::Optimizer& optimizer, const at::Tensor& parameter,
                               const module::NamedTensors& state);

// The same for all of `parameters` that the optimizer holds, with keys such as "fc.weight.exp_avg".
absl::StatusOr<module::NamedTensors> OptimizerStates(const torch::optim::Optimizer& optimizer,
                                                     const module::NamedTensors& parameters);

// An error names the parameter or key at fault, and may leave the earlier parameters set.
absl::Status SetOptimizerStates(torch::optim::Optimizer& optimizer,
                                const module::NamedTensors& parameters,
                                const module::NamedTensors& states);

}  // namespace baton::loop

#endif  // BATON_LOOP_OPTIMIZER_STATE_H_
