// The examples of docs/partition.md.
#include "baton/partition/partition.h"

#include <cstdint>
#include <iostream>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/base/testing/testing.h"
#include "baton/partition/planner.h"
#include "baton/partition/profile.h"
#include "baton/partition/schedule.h"
#include "baton/partition/simulator.h"
#include "baton/partition/timeline.h"

namespace baton::partition {
namespace {

absl::Status Partitions() {
  const std::vector<double> seconds = {1, 4, 2, 2};
  ABSL_ASSIGN_OR_RETURN(Partition stages, Balanced(seconds, 3));  // [0, 1), [1, 2), [2, 4)

  EXPECT_EQ(stages, (Partition{{0, 1}, {1, 2}, {2, 4}}));
  return absl::OkStatus();
}

absl::Status Simulating() {
  ABSL_ASSIGN_OR_RETURN(Schedule schedule, MakeSchedule(ScheduleKind::kZbH1, 4, 8));
  const std::vector<StageCost> costs(4, {.forward = 1, .input = 1, .weight = 1});
  ABSL_ASSIGN_OR_RETURN(Simulation run, Simulate(schedule, costs));
  std::cout << TimelineText(run) << run.makespan << "\n";  // 27

  EXPECT_EQ(run.makespan, 27);
  return absl::OkStatus();
}

absl::Status Planning() {
  Profile profile;
  profile.layers.assign(24, {.forward = 0.01, .input = 0.01, .weight = 0.01});
  for (LayerProfile& layer : profile.layers) layer.activation_bytes = 100 << 20;
  const PlanOptions options = {.ranks = 4, .microbatches = 16, .memory_cap = int64_t{3} << 30};
  ABSL_ASSIGN_OR_RETURN(Plan plan, MakePlan(profile, options));
  std::cout << Explain(plan);
  ABSL_ASSIGN_OR_RETURN(Schedule schedule, MakeSchedule(plan.kind, 4, 16, plan.chunks));

  EXPECT_EQ(plan.kind, ScheduleKind::kZbV);
  EXPECT_EQ(schedule.stages(), std::ssize(plan.partition));
  return absl::OkStatus();
}

TEST(PartitionPage, ExamplesRun) {
  EXPECT_OK(Partitions());
  EXPECT_OK(Simulating());
  EXPECT_OK(Planning());
}

}  // namespace
}  // namespace baton::partition
