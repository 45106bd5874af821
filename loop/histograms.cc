#include "baton/loop/histograms.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "baton/loop/modes.h"
#include "baton/module/context.h"

namespace baton::loop {

void AddActivations(Tracker& tracker, std::string_view name, absl::Span<const at::Tensor> outputs) {
  const std::string stem = absl::StrCat("activations/", name);
  for (size_t i = 0; i < outputs.size(); ++i) {
    tracker.AddHistogram(outputs.size() == 1 ? stem : absl::StrCat(stem, "/", i), outputs[i]);
  }
}

module::HookHandle LogActivations(Tracker& tracker, module::Hooks hooks) {
  return hooks.After([&tracker](const std::string& layer, const module::Values& values) {
    if (!CurrentModes().log_activations || module::IsRecomputing() || module::IsProfiling()) return;
    AddActivations(tracker, layer, values.positional);
  });
}

void AddParameters(Tracker& tracker, const module::NamedTensors& parameters) {
  for (const auto& parameter : parameters) {
    tracker.AddHistogram("parameters/" + parameter.key(), *parameter);
    tracker.AddHistogram("gradients/" + parameter.key(), parameter->grad());
  }
}

}  // namespace baton::loop
