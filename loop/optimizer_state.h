// Reads and writes an optimizer's state, one parameter at a time, under PyTorch's names for it.
//
//   absl::StatusOr<module::NamedTensors> state = OptimizerState(optimizer, weight);
//   absl::Status status = SetOptimizerState(resumed_optimizer, resumed_weight, *state);
//
// Supports LibTorch's SGD, Adam, AdamW, RMSprop and Adagrad, and their subclasses. Any other
// optimizer is an unimplemented error, and a parameter that it does not hold is a not-found error.
#ifndef BATON_LOOP_OPTIMIZER_STATE_H_
#define BATON_LOOP_OPTIMIZER_STATE_H_

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/module/values.h"

namespace baton::loop {

// Returns the optimizer's state for `parameter`, which is empty before the parameter's first step.
// "step" is a new 0-dimensional tensor: float32 as in PyTorch, or float64 once float32 would round
// it. The other entries ("exp_avg", "momentum_buffer"...) are the optimizer's own tensors, which
// its next step changes.
absl::StatusOr<module::NamedTensors> OptimizerState(const torch::optim::Optimizer& optimizer,
                                                    const at::Tensor& parameter);

// Replaces the state for `parameter` with a copy of `state`, which gets the parameter's device,
// type and strides. An empty `state` means that there was no step yet.
//
// Returns an invalid-argument error, and changes nothing, if the names or shapes are not those that
// this optimizer keeps with its options, or if "step" is not a whole number of at least 0.
absl::Status SetOptimizerState(torch::optim::Optimizer& optimizer, const at::Tensor& parameter,
                               const module::NamedTensors& state);

// Returns the state of all `parameters` that the optimizer holds, under keys such as
// "fc.weight.exp_avg". Parameters that it does not hold are skipped.
absl::StatusOr<module::NamedTensors> OptimizerStates(const torch::optim::Optimizer& optimizer,
                                                     const module::NamedTensors& parameters);

// Calls `SetOptimizerState` for each of `parameters`, with `states` keyed as `OptimizerStates`
// returns them. A parameter that the optimizer does not hold is skipped if it has no state. A key
// that belongs to no parameter is an invalid-argument error. An error names the parameter or key at
// fault, and may leave the earlier parameters set.
absl::Status SetOptimizerStates(torch::optim::Optimizer& optimizer,
                                const module::NamedTensors& parameters,
                                const module::NamedTensors& states);

}  // namespace baton::loop

#endif  // BATON_LOOP_OPTIMIZER_STATE_H_
