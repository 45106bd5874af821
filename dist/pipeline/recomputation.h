// Planning recomputation for a whole pipeline: each rank for the microbatches in flight there.
#ifndef BATON_DIST_PIPELINE_RECOMPUTATION_H_
#define BATON_DIST_PIPELINE_RECOMPUTATION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/checkpoint/planner.h"
#include "baton/partition/partition.h"
#include "baton/partition/schedule.h"

namespace baton::dist {

// A mode for each of the model's layers, such that no rank's activations pass `memory_budget`. The
// plan's time and peak are the largest of any rank. `costs` are as `ProfileRecomputation` gives
// them.
absl::StatusOr<checkpoint::Plan> PlanRecomputation(const std::vector<checkpoint::LayerCosts>& costs,
                                                   const partition::Schedule& schedule,
                                                   const partition::Partition& partition,
                                                   int64_t memory_budget);

// The least budget that every rank can meet.
absl::StatusOr<int64_t> LeastBudget(const std::vector<checkpoint::LayerCosts>& costs,
                                    const partition::Schedule& schedule,
                                    const partition::Partition& partition);

namespace internal {

// A rank's layers, with the microbatches that the schedule keeps in flight in each.
struct RankLayers {
  std::vector<int> indices;
  std::vector<checkpoint::LayerCosts> costs;
};

absl::StatusOr<std::vector<RankLayers>> LayersByRank(
    const std::vector<checkpoint::LayerCosts>& costs, const partition::Schedule& schedule,
    const partition::Partition& partition);

}  // namespace internal
}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_RECOMPUTATION_H_
