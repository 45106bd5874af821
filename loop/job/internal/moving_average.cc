#include "baton/loop/job/internal/moving_average.h"

#include <ATen/ops/_foreach_lerp.h>

namespace baton::loop::internal {

void UpdateAverages(const module::NamedTensors& parameters, double decay, ParameterStates& states) {
  std::vector<at::Tensor> averages;
  std::vector<at::Tensor> weights;
  for (const auto& average : states.Get(kMovingAverage, [](const at::Tensor& parameter) {
         // A narrower type would round a small change away.
         const auto type = c10::promoteTypes(parameter.scalar_type(), at::kFloat);
         return parameter.requires_grad() ? parameter.to(type) : at::Tensor();
       })) {
    averages.push_back(average.value());
    weights.push_back(parameters[average.key()].detach().to(average->scalar_type()));
  }
  if (!averages.empty()) at::_foreach_lerp_(averages, weights, 1 - decay);
}

void CopyAverages(const ParameterStates& states, const module::NamedTensors& parameters) {
  const module::NamedTensors* averages = states.Find(kMovingAverage);
  if (averages == nullptr) return;
  for (const auto& average : *averages) parameters[average.key()].detach().copy_(average.value());
}

serialization::Value WithAverages(serialization::Value weights,
                                  const serialization::Value& checkpoint) {
  if (const auto* averages = checkpoint.FindPath({ParameterStates::kEntry, kMovingAverage})) {
    for (const auto& [name, average] : averages->entries()) weights.Set(name, average);
  }
  return weights;
}

AveragedWeights::AveragedWeights(const ParameterStates& states,
                                 const module::NamedTensors& parameters) {
  const module::NamedTensors* averages = states.Find(kMovingAverage);
  if (averages == nullptr) return;
  for (const auto& average : *averages) {
    const at::Tensor weights = parameters[average.key()].detach();
    originals_.emplace_back(weights, weights.clone());
  }
  CopyAverages(states, parameters);
}

AveragedWeights::~AveragedWeights() {
  for (const auto& [weights, original] : originals_) weights.copy_(original);
}

}  // namespace baton::loop::internal
