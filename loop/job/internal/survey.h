// Finding out what a job's ranks have, for the layout search. Every rank makes these calls.
#ifndef BATON_LOOP_JOB_INTERNAL_SURVEY_H_
#define BATON_LOOP_JOB_INTERNAL_SURVEY_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "baton/dist/layout/cluster.h"
#include "baton/dist/world.h"

namespace baton::loop::internal {

// The least that any rank has: its share of its GPU, or else of its machine's or container's
// memory. What other programs use does not count, so that it cannot change a plan.
absl::StatusOr<int64_t> DeviceMemory(const dist::World& world);

// Times the links. `memory` is from `DeviceMemory`. The result is complete only on rank 0.
absl::StatusOr<dist::internal::Cluster> SurveyCluster(const dist::World& world, int64_t memory,
                                                      int64_t memory_cap);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_SURVEY_H_
