// The exponential moving average of the weights, as a state for each parameter. Like PyTorch's
// `AveragedModel`, it starts as a copy after the first update, and leaves buffers alone.
#ifndef BATON_LOOP_JOB_INTERNAL_MOVING_AVERAGE_H_
#define BATON_LOOP_JOB_INTERNAL_MOVING_AVERAGE_H_

#include <utility>
#include <vector>

#include "baton/loop/job/internal/parameter_states.h"
#include "baton/module/values.h"

namespace baton::loop::internal {

// The name of its parameter state.
inline constexpr char kMovingAverage[] = "ema";

// A parameter has an average, in at least fp32, from the first update that finds it trainable.
void UpdateAverages(const module::NamedTensors& parameters, double decay, ParameterStates& states);

// Overwrites the parameters that have an average.
void CopyAverages(const ParameterStates& states, const module::NamedTensors& parameters);

// The dict `weights` of `checkpoint`, with the averages that it holds in their place.
serialization::Value WithAverages(serialization::Value weights,
                                  const serialization::Value& checkpoint);

// `CopyAverages`, for as long as it lives. It holds a copy of what it overwrote.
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
