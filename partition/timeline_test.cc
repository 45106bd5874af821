#include "baton/partition/timeline.h"

#include <vector>

#include "baton/base/testing/testing.h"

namespace baton::partition {
namespace {

TEST(TimelineText, DrawsToScale) {
  const std::vector<StageCost> costs(2, {.forward = 1, .input = 1, .weight = 1});
  const Simulation run = Simulate(*MakeSchedule(ScheduleKind::kOneFOneB, 2, 2), costs).value();
  EXPECT_EQ(TimelineText(run, {.width = 20}),
            "rank 0 |F0F1....B0  ..B1  |\n"
            "rank 1 |..F0B0  F1B1  ....|\n");
  EXPECT_EQ(TimelineText(run, {.width = 3}).size(), 2 * sizeof("rank 0 |123|"));
  EXPECT_THAT(TimelineText(run, {.color = true}), ::testing::HasSubstr("\x1b["));
}

TEST(TimelineText, DrawsNothingWhenNoTimePasses) {
  EXPECT_EQ(
      TimelineText(Simulate(*MakeSchedule(ScheduleKind::kOneFOneB, 1, 2), {StageCost{}}).value()),
      "rank 0 ||\n");
}

}  // namespace
}  // namespace baton::partition
