// Measures the ranks' memory and links, for the layout search. Every rank must make these calls.
#ifndef BATON_LOOP_JOB_INTERNAL_SURVEY_H_
#define BATON_LOOP_JOB_INTERNAL_SURVEY_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "baton/dist/layout/cluster.h"
#include "baton/dist/world.h"

namespace baton::loop::internal {

// Returns the bytes of memory of the rank that has the least: its share of its GPU, or else of its
// machine's or container's memory. What other programs use is ignored, so that it cannot change a
// plan.
absl::StatusOr<int64_t> DeviceMemory(const dist::World& world);

// Times the links. `memory` is from `DeviceMemory`. The result is complete only on rank 0.
absl::StatusOr<dist::internal::Cluster> SurveyCluster(const dist::World& world, int64_t memory,
                                                      int64_t memory_cap);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_SURVEY_H_
