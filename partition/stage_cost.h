// What the simulator and the schedule search know about a stage.
//
//   const StageCost cost = {.forward = 0.010, .input = 0.011, .weight = 0.009};
#ifndef BATON_PARTITION_STAGE_COST_H_
#define BATON_PARTITION_STAGE_COST_H_

#include <cstdint>

namespace baton::partition {

// What one microbatch costs on one stage. Times are in any one unit.
struct StageCost {
  // The times of F, I (the input gradient) and W (the weight gradient).
  double forward = 0;
  double input = 0;
  double weight = 0;
  // The extra time of splitting backward, which is added to I. B takes `input + weight`.
  double split_overhead = 0;
  // The time of a message to or from the next stage, if that is on another rank.
  double transfer = 0;
  // The bytes held from the start of F to the end of B or W; in a forward-only schedule, to the end
  // of F.
  int64_t activation_bytes = 0;
  // The part of `activation_bytes` that I frees, as W does not need it.
  int64_t freed_by_input_bytes = 0;
  // The bytes held throughout the step, however many microbatches are in flight.
  int64_t state_bytes = 0;
};

}  // namespace baton::partition

#endif  // BATON_PARTITION_STAGE_COST_H_
