// What the simulator and the schedule search know about a stage.
//
//   const StageCost cost = {.forward = 0.010, .input = 0.011, .weight = 0.009};
#ifndef BATON_PARTITION_STAGE_COST_H_
#define BATON_PARTITION_STAGE_COST_H_

#include <cstdint>

namespace baton::partition {

// What one microbatch costs on one stage. Times are in any one unit.
struct StageCost {
  double forward = 0;
  double input = 0;
  double weight = 0;
  // Added to I. B takes `input + weight`.
  double split_overhead = 0;
  // To or from the next stage, if that is on another rank.
  double transfer = 0;
  // Held from the start of F to the end of B or W; in a forward-only schedule, to the end of F.
  int64_t activation_bytes = 0;
  // The part of those that I frees already, as W does not need it.
  int64_t freed_by_input_bytes = 0;
  // Held throughout, once.
  int64_t state_bytes = 0;
};

}  // namespace baton::partition

#endif  // BATON_PARTITION_STAGE_COST_H_
