// Histograms of a model's activations, parameters and gradients.
//
//   const module::HookHandle logging = LogActivations(tracker, stack.hooks());
//   const ModeScope modes({.log_activations = true});
#ifndef BATON_LOOP_HISTOGRAMS_H_
#define BATON_LOOP_HISTOGRAMS_H_

#include <ATen/core/Tensor.h>

#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "baton/loop/tracker.h"
#include "baton/module/hooks.h"
#include "baton/module/values.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace baton::loop {

// Adds "activations/`name`", or for several outputs "activations/`name`/0" and so on.
void AddActivations(Tracker& tracker, std::string_view name, absl::Span<const at::Tensor> outputs);

// Adds each layer's outputs whenever the mode `log_activations` is on, but not when the layer is
// recomputed or profiled.
module::HookHandle LogActivations(Tracker& tracker, module::Hooks hooks);

// The same for every module that `WithHooks` or `WithLayerHooks` wrapped, at any depth of `model`,
// each under its path.
std::vector<module::HookHandle> LogActivations(Tracker& tracker, torch::nn::Module& model);

// Adds "parameters/NAME", and "gradients/NAME" for those that have one.
void AddParameters(Tracker& tracker, const module::NamedTensors& parameters);

}  // namespace baton::loop

#endif  // BATON_LOOP_HISTOGRAMS_H_
