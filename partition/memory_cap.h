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

// Returns the partition whose slowest stage is fastest, among those where no rank's state and
// activations exceed `memory_cap` bytes, counting the microbatches that `schedule` keeps in flight
// there.
//
// The result is exact when each rank has one stage, or the partitions are few enough to try all.
// Otherwise it comes from a local search (see internal/footprint.h).
//
// Errors: ResourceExhausted if nothing fits, with the least cap that would do; InvalidArgument if
// the profile or the schedule fails `Validate`, there are fewer layers than stages, or there are
// too many of both to search.
absl::StatusOr<Partition> BalancedWithin(const Profile& profile, const Schedule& schedule,
                                         int64_t memory_cap);

// Returns what each stage of `partition` costs on the ranks of `schedule`, for `Simulate`. The
// layers' `deferred_bytes` are left out. `schedule` must pass `Validate`. Returns InvalidArgument
// if the profile does not, or if `partition` does not cover the profile's layers in order, in as
// many stages as `schedule` has.
absl::StatusOr<std::vector<StageCost>> StageCosts(const Profile& profile,
                                                  const Partition& partition,
                                                  const Schedule& schedule);

}  // namespace baton::partition

#endif  // BATON_PARTITION_MEMORY_CAP_H_
