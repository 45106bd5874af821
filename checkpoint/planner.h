// Chooses for each layer what to recompute, so that a memory budget costs the least time. No
// LibTorch.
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
  // The time that it adds.
  double seconds = 0;
  // What it holds from forward to backward, as `SavedBytesCounter` measures it.
  int64_t bytes = 0;
};

struct LayerCosts {
  // For error messages. Default: the layer's index.
  std::string name;
  Cost none;
  Cost selective;
  Cost full;
  // The most microbatches whose forward pass has run and whose backward pass, W included, has not.
  int in_flight = 1;
  // Under split backward, the most of those that have run I and not W. They hold all that was
  // recomputed. Default: 0, for a backward pass in one piece.
  int awaiting_weights = 0;

  const Cost& operator[](Mode mode) const {
    return mode == Mode::kNone ? none : mode == Mode::kSelective ? selective : full;
  }
  Cost& operator[](Mode mode) {
    return mode == Mode::kNone ? none : mode == Mode::kSelective ? selective : full;
  }
};

struct Plan {
  // One for each layer.
  std::vector<Mode> modes;
  // The time added to one microbatch.
  double seconds = 0;
  // What all layers hold for their microbatches in flight, and on top of it the most that
  // recomputing any one layer brings back.
  int64_t peak_bytes = 0;
};

// The plan of least time with `peak_bytes <= memory_budget`, and of those the smallest. `layers`
// are those of one rank. The search is exact up to 32 sizes of layer and 4,096 undominated partial
// plans; past that it thins them, and still finds a plan whenever one fits.
//
// ResourceExhausted: nothing fits. The message gives the least budget that does.
// InvalidArgument: a figure is negative or not finite, or the bytes add up past int64.
absl::StatusOr<Plan> PlanRecomputation(const std::vector<LayerCosts>& layers,
                                       int64_t memory_budget);

// The time and the peak of the given modes.
absl::StatusOr<Plan> EvaluatePlan(const std::vector<LayerCosts>& layers, std::vector<Mode> modes);

// The least budget that some plan fits.
absl::StatusOr<int64_t> LeastBudget(const std::vector<LayerCosts>& layers);

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_PLANNER_H_
