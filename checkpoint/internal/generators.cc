#include "baton/checkpoint/internal/generators.h"

#include <ATen/Context.h>

#include <algorithm>
#include <cstring>
#include <mutex>

namespace baton::checkpoint::internal {

void GeneratorStates::Add(at::Generator generator) {
  if (std::ranges::any_of(states_, [&](const auto& known) { return known.first == generator; })) {
    return;
  }
  const Unobserved unobserved;
  const std::lock_guard lock(generator.mutex());
  states_.emplace_back(generator, generator.get_state());
}

void GeneratorStates::Add(c10::Device device) {
  if (!device.is_meta()) Add(at::globalContext().defaultGenerator(device));
}

void GeneratorStates::Add(const OpCall& call) {
  ForEachTensorIn(call.arguments(), [this](const at::Tensor& tensor) { Add(tensor.device()); });
  for (const c10::IValue& argument : call.arguments()) {
    if (argument.isDevice()) Add(argument.toDevice());
    if (argument.isGenerator() && argument.toGenerator().defined()) Add(argument.toGenerator());
  }
}

GeneratorStates GeneratorStates::Now() const {
  GeneratorStates now;
  for (const auto& [generator, state] : states_) now.Add(generator);
  return now;
}

void GeneratorStates::Restore() const {
  const Unobserved unobserved;
  for (auto [generator, state] : states_) {
    const std::lock_guard lock(generator.mutex());
    generator.set_state(state);
  }
}

bool GeneratorStates::operator==(const GeneratorStates& other) const {
  // On every device, a state is a dense tensor of bytes on the CPU.
  return std::ranges::equal(states_, other.states_, [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.nbytes() == b.second.nbytes() &&
           std::memcmp(a.second.const_data_ptr(), b.second.const_data_ptr(), a.second.nbytes()) ==
               0;
  });
}

}  // namespace baton::checkpoint::internal
