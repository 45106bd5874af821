// Chooses a recomputation mode for each layer, to meet a memory budget in the least added time.
// This header needs no LibTorch.
//
//   checkpoint::LayerCosts block = {.name = "h.0",
//                                   .none = {.bytes = 1600},
//                                   .selective = {.seconds = 0.1, .bytes = 900},
//                                   .full = {.seconds = 1, .bytes = 100}};
//   ABSL_ASSIGN_OR_RETURN(auto plan, checkpoint::PlanRecomputation({block, block, block}, 4000));
#ifndef BATON_CHECKPOINT_PLANNER_H_
#define BATON_CHECKPOINT_PLANNER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/checkpoint/mode.h"

namespace baton::checkpoint {

// What one mode costs a layer, for one microbatch.
struct Cost {
  // The time that recomputing adds.
  double seconds = 0;
  // The bytes that the layer holds from forward to backward, as `SavedBytesCounter` measures them.
  int64_t bytes = 0;
};

// What one layer costs in each mode, and how many microbatches it holds at once.
struct LayerCosts {
  // The layer's name in error messages. Default: its index.
  std::string name;
  Cost none;
  Cost selective;
  Cost full;
  // The most microbatches whose forward pass has run and whose backward pass has not finished.
  int in_flight = 1;
  // Under split backward, the most of those microbatches that have their input gradient (I) but not
  // yet their weight gradient (W). They hold all that was recomputed. At most `in_flight`. Default:
  // 0, for a backward pass in one piece.
  int awaiting_weights = 0;

  const Cost& operator[](Mode mode) const {
    return mode == Mode::kNone ? none : mode == Mode::kSelective ? selective : full;
  }
  Cost& operator[](Mode mode) {
    return mode == Mode::kNone ? none : mode == Mode::kSelective ? selective : full;
  }
};

struct Plan {
  // The mode of each layer.
  std::vector<Mode> modes;
  // The time added to one microbatch.
  double seconds = 0;
  // The bytes that all layers hold for their microbatches in flight, plus the most that recomputing
  // any one layer brings back.
  int64_t peak_bytes = 0;
};

// Returns the fastest plan with `peak_bytes <= memory_budget`, and among equally fast ones the
// smallest. `layers` are those of one rank. The search is exact up to 32 sizes of layer and 4,096
// undominated partial plans; past that it thins them, and still finds a plan whenever one fits.
//
// ResourceExhausted: nothing fits. The message gives the least budget that does.
// InvalidArgument: a figure in `layers` is negative or not finite, `awaiting_weights` exceeds
// `in_flight`, or the bytes or seconds overflow.
absl::StatusOr<Plan> PlanRecomputation(const std::vector<LayerCosts>& layers,
                                       int64_t memory_budget);

// Returns the time and the peak of the given modes. InvalidArgument: as for `PlanRecomputation`, or
// there is not one mode for each layer.
absl::StatusOr<Plan> EvaluatePlan(const std::vector<LayerCosts>& layers, std::vector<Mode> modes);

// Returns the least budget that some plan fits. InvalidArgument: as for `PlanRecomputation`.
absl::StatusOr<int64_t> LeastBudget(const std::vector<LayerCosts>& layers);

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_PLANNER_H_
