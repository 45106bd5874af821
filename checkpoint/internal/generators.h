// The states of the random generators that a function draws from.
#ifndef BATON_CHECKPOINT_INTERNAL_GENERATORS_H_
#define BATON_CHECKPOINT_INTERNAL_GENERATORS_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

#include "baton/checkpoint/internal/interceptor.h"

namespace baton::checkpoint::internal {

class GeneratorStates {
 public:
  // Record the present state of the device's default generator, or of every generator that the op
  // could use. A generator that is already recorded keeps its earlier state.
  void Add(c10::Device device);
  void Add(const OpCall& call);

  // Returns the present states of the same generators.
  GeneratorStates Now() const;
  void Restore() const;

  bool operator==(const GeneratorStates& other) const;

 private:
  void Add(at::Generator generator);

  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_GENERATORS_H_
