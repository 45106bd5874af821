// Plans activation recomputation for a whole pipeline. Each rank gets a plan of its own, for the
// number of microbatches that the schedule keeps in flight there. Nothing here communicates.
//
//   ABSL_ASSIGN_OR_RETURN(auto costs, dist::ProfileRecomputation(layers, loss, microbatch));
//   ABSL_ASSIGN_OR_RETURN(checkpoint::Plan plan,
//                         dist::PlanRecomputation(costs, schedule, partition, memory_budget));
#ifndef BATON_DIST_PIPELINE_RECOMPUTATION_H_
#define BATON_DIST_PIPELINE_RECOMPUTATION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/checkpoint/planner.h"
#include "baton/partition/partition.h"
#include "baton/partition/schedule.h"

namespace baton::dist {

// Chooses a recomputation mode for each of the model's layers, such that no rank's activations pass
// `memory_budget` bytes. The plan's time and peak are the largest of any rank. `costs` come from
// `ProfileRecomputation`.
//
// `partition` must cover every layer once, which is not checked. Returns InvalidArgument if it has
// another number of stages than `schedule` or a layer outside `costs`, and ResourceExhausted,
// naming the rank, if a rank cannot meet the budget. An invalid schedule or cost is an error too.
absl::StatusOr<checkpoint::Plan> PlanRecomputation(const std::vector<checkpoint::LayerCosts>& costs,
                                                   const partition::Schedule& schedule,
                                                   const partition::Partition& partition,
                                                   int64_t memory_budget);

// Returns the least `memory_budget` that every rank can meet. Checks its arguments as
// `PlanRecomputation` does.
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
