// Adds histograms of a model's activations, parameters and gradients to a `Tracker`.
//
//   const module::HookHandle logging = LogActivations(tracker, stack.hooks());
//   const ModeScope modes({.log_activations = true});  // Forward passes now add histograms.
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

// Adds a histogram named "activations/`name`". With several outputs, adds "activations/`name`/0",
// "activations/`name`/1" and so on.
void AddActivations(Tracker& tracker, std::string_view name, absl::Span<const at::Tensor> outputs);

// Installs a hook that adds histograms of each layer's outputs whenever the mode `log_activations`
// is on, but not when the layer is recomputed or profiled. The hook stays until the handle is
// destroyed, and `tracker` must outlive it.
module::HookHandle LogActivations(Tracker& tracker, module::Hooks hooks);

// Installs such a hook on every module that `WithHooks` or `WithLayerHooks` wrapped, at any depth
// of `model`. Each histogram is named after its module's path.
std::vector<module::HookHandle> LogActivations(Tracker& tracker, torch::nn::Module& model);

// Adds the histogram "parameters/NAME" for each parameter, and "gradients/NAME" for each that has a
// gradient.
void AddParameters(Tracker& tracker, const module::NamedTensors& parameters);

}  // namespace baton::loop

#endif  // BATON_LOOP_HISTOGRAMS_H_
