// The exponential moving average of the weights, as a state for each parameter. Like PyTorch's
// `AveragedModel`, it starts as a copy after the first update, and leaves buffers alone.
#ifndef BATON_LOOP_JOB_INTERNAL_MOVING_AVERAGE_H_
#define BATON_LOOP_JOB_INTERNAL_MOVING_AVERAGE_H_

#include <utility>
#include <vector>

#include "baton/loop/job/internal/parameter_states.h"
#include "baton/module/values.h"

namespace baton::loop::internal {

// The name of the parameter state that holds the averages.
inline constexpr char kMovingAverage[] = "ema";

// Moves each average towards its parameter. A parameter has an average, in at least fp32, from the
// first update that finds it trainable.
void UpdateAverages(const module::NamedTensors& parameters, double decay, ParameterStates& states);

// Overwrites each parameter that has an average with that average.
void CopyAverages(const ParameterStates& states, const module::NamedTensors& parameters);

// Returns the dict `weights`, with each parameter replaced by its average if `checkpoint` has one.
serialization::Value WithAverages(serialization::Value weights,
                                  const serialization::Value& checkpoint);

// Replaces the parameters with their averages for as long as it lives. It holds a copy of the
// originals, to put them back.
class AveragedWeights {
 public:
  AveragedWeights(const ParameterStates& states, const module::NamedTensors& parameters);
  AveragedWeights(const AveragedWeights&) = delete;
  AveragedWeights& operator=(const AveragedWeights&) = delete;
  ~AveragedWeights();

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> originals_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_MOVING_AVERAGE_H_
