// Checking stage costs, and laying them out as `Graph::Run` takes them.
#ifndef BATON_PARTITION_INTERNAL_STAGE_COSTS_H_
#define BATON_PARTITION_INTERNAL_STAGE_COSTS_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "baton/partition/stage_cost.h"

namespace baton::partition::internal {

// Returns InvalidArgument if a cost is negative or not finite, or a sum over `microbatches`
// overflows.
absl::Status CheckCosts(absl::Span<const StageCost> costs, int microbatches);

// The arguments of `Graph::Run`: durations by `Slot`, and transfer times by boundary.
struct Times {
  explicit Times(absl::Span<const StageCost> costs);

  std::vector<double> durations;
  std::vector<double> transfers;
};

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_STAGE_COSTS_H_
