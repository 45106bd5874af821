#include "baton/loop/histograms.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "baton/loop/modes.h"
#include "baton/module/context.h"
#include "baton/module/hooked.h"

namespace baton::loop {
namespace {

// A hook that logs a layer's outputs under `rename(layer)`.
template <typename Rename>
module::Hook Logger(Tracker& tracker, const Rename& rename) {
  return [&tracker, rename](const std::string& layer, const module::Values& values) {
    if (!CurrentModes().log_activations || module::IsRecomputing() || module::IsProfiling()) return;
    AddActivations(tracker, rename(layer), values.positional);
  };
}

void LogBelow(Tracker& tracker, torch::nn::Module& part, const std::string& path,
              std::vector<module::HookHandle>& handles) {
  const auto below = [path](const std::string& name) {
    return path.empty() ? name : absl::StrCat(path, ".", name);
  };
  if (auto* whole = dynamic_cast<module::ModuleHooks*>(&part)) {
    const auto own = [path](const std::string& name) { return path.empty() ? name : path; };
    handles.push_back(whole->hooks().After(Logger(tracker, own)));
  }
  if (auto* layers = dynamic_cast<module::SequentialHooks*>(&part)) {
    handles.push_back(layers->hooks().After(Logger(tracker, below)));
  }
  if (const auto* wrapper = dynamic_cast<module::WrapperBase*>(&part)) {
    return LogBelow(tracker, *wrapper->inner_module(), path, handles);
  }
  for (const auto& child : part.named_children()) {
    LogBelow(tracker, *child.value(), below(child.key()), handles);
  }
}

}  // namespace

void AddActivations(Tracker& tracker, std::string_view name, absl::Span<const at::Tensor> outputs) {
  const std::string stem = absl::StrCat("activations/", name);
  for (size_t i = 0; i < outputs.size(); ++i) {
    tracker.AddHistogram(outputs.size() == 1 ? stem : absl::StrCat(stem, "/", i), outputs[i]);
  }
}

module::HookHandle LogActivations(Tracker& tracker, module::Hooks hooks) {
  return hooks.After(Logger(tracker, [](const std::string& layer) { return layer; }));
}

std::vector<module::HookHandle> LogActivations(Tracker& tracker, torch::nn::Module& model) {
  std::vector<module::HookHandle> handles;
  LogBelow(tracker, model, "", handles);
  return handles;
}

void AddParameters(Tracker& tracker, const module::NamedTensors& parameters) {
  for (const auto& parameter : parameters) {
    tracker.AddHistogram("parameters/" + parameter.key(), *parameter);
    tracker.AddHistogram("gradients/" + parameter.key(), parameter->grad());
  }
}

}  // namespace baton::loop
