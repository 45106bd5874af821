// Balancing a model's stages under a memory cap, for a given schedule.
//
//   absl::StatusOr<Partition> stages = BalancedWithin(profile, schedule, int64_t{8} << 30);
#ifndef BATON_PARTITION_MEMORY_CAP_H_
#define BATON_PARTITION_MEMORY_CAP_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/partition/partition.h"
#include "baton/partition/profile.h"
#include "baton/partition/schedule.h"
#include "baton/partition/stage_cost.h"

namespace baton::partition {

// The partition with the least time in its costliest stage, among those where no rank's state and
// activations exceed `memory_cap` bytes, counting the microbatches that `schedule` keeps in flight
// there.
//
// Exact when each rank has one stage, or the partitions are few enough to try all; otherwise the
// result of a local search. If nothing fits, a resource-exhausted error gives the least cap that
// would do.
absl::StatusOr<Partition> BalancedWithin(const Profile& profile, const Schedule& schedule,
                                         int64_t memory_cap);

// What each stage of `partition` costs on the ranks of `schedule`, as `Simulate` takes it.
absl::StatusOr<std::vector<StageCost>> StageCosts(const Profile& profile,
                                                  const Partition& partition,
                                                  const Schedule& schedule);

}  // namespace baton::partition

#endif  // BATON_PARTITION_MEMORY_CAP_H_
