// Chooses the schedule, the partition and the recomputation of one pipeline together, under a
// memory cap.
#ifndef BATON_DIST_LAYOUT_STAGES_H_
#define BATON_DIST_LAYOUT_STAGES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "baton/checkpoint/planner.h"
#include "baton/partition/planner.h"

namespace baton::dist::internal {

// Returns `options` narrowed to the schedules that can gain anything, unless they already fix one.
// `scatters` says whether gradients are reduce-scattered.
partition::PlanOptions WithUsefulSchedules(partition::PlanOptions options, bool scatters);

struct Recomputing {
  // The recomputation mode of every layer. Default: the fastest mix of modes that fits.
  std::optional<checkpoint::Mode> mode;
  // The most bytes of activations on a rank. Default: 0, for what the cap leaves.
  int64_t memory_budget = 0;
};

struct Stages : partition::Candidate {
  std::vector<checkpoint::Mode> modes;  // The recomputation mode of each layer.
  double added_seconds = 0;  // What recomputation adds to one microbatch, over all the layers.
};

// Returns the fastest stages that fit `options.memory_cap`, which must be set, or if none do, those
// that need the least memory. `profile` is without recomputation. `costs` is called only if
// recomputation is asked for or needed.
absl::StatusOr<Stages> PlanStages(
    const partition::Profile& profile, const partition::PlanOptions& options,
    const Recomputing& recomputing,
    absl::FunctionRef<absl::StatusOr<std::vector<checkpoint::LayerCosts>>()> costs);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_STAGES_H_
