// The `plan` tool's `--config`: a whole layout from descriptions of a model and a cluster.
#ifndef BATON_PARTITION_PLAN_LAYOUT_H_
#define BATON_PARTITION_PLAN_LAYOUT_H_

#include "absl/status/statusor.h"
#include "baton/partition/planner.h"

namespace baton::partition::internal {

// Whether `--config` is given. Without it, the flags that go with it are a usage error.
absl::StatusOr<bool> WantsLayout();

// Chooses a layout and prints it. Only the schedule, the chunks and the memory cap of `fixed` are
// used.
absl::Status PlanLayout(const PlanOptions& fixed, bool json);

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_PLAN_LAYOUT_H_
