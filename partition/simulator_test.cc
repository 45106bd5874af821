#include "baton/partition/simulator.h"

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "baton/base/testing/testing.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;
using ::testing::ElementsAre;

Simulation Even(ScheduleKind kind, int ranks, int microbatches, std::array<double, 4> times,
                int chunks = 1) {
  const std::vector<StageCost> costs(ranks * chunks, {.forward = times[0] / chunks,
                                                      .input = times[1] / chunks,
                                                      .weight = times[2] / chunks,
                                                      .transfer = times[3],
                                                      .activation_bytes = 1});
  return Simulate(MakeSchedule(kind, ranks, microbatches, chunks).value(), costs).value();
}

// Table 5 of "Zero Bubble Pipeline Parallelism". Its interleaved column omits some transfers, so
// these figures for it are with all of them.
TEST(Simulate, ReproducesThePublishedBubbleRates) {
  struct Row {
    int ranks, microbatches, chunks;
    std::array<double, 4> times;
    double one_f_one_b, h1, h2, interleaved;
  };
  for (const Row& row : {Row{8, 24, 3, {18522, 18086, 9337, 601}, .2431, .1585, .1083, .1090},
                         Row{8, 32, 4, {29802, 29428, 19530, 577}, .1898, .1045, .0559, .0644},
                         Row{16, 48, 3, {11347, 11248, 8132, 377}, .2552, .1397, .0672, .1136},
                         Row{32, 96, 2, {10419, 10207, 7715, 408}, .2646, .1421, .0641, .1528}}) {
    const auto rate = [&](ScheduleKind kind, int chunks = 1) {
      return 1 - row.microbatches * (row.times[0] + row.times[1] + row.times[2]) /
                     Even(kind, row.ranks, row.microbatches, row.times, chunks).span;
    };
    EXPECT_NEAR(rate(ScheduleKind::kOneFOneB), row.one_f_one_b, 5e-5);
    EXPECT_NEAR(rate(ScheduleKind::kZbH1), row.h1, 5e-5);
    EXPECT_NEAR(rate(ScheduleKind::kZbH2), row.h2, 5e-5);
    EXPECT_NEAR(rate(ScheduleKind::kInterleaved, row.chunks), row.interleaved, 5e-5);
  }
}

TEST(Simulate, HasTheKnownMakespans) {
  const Simulation run = Even(ScheduleKind::kOneFOneB, 4, 8, {1, 1, 1, 0});
  EXPECT_EQ(run.makespan, 33);
  EXPECT_DOUBLE_EQ(run.bubble, 9.0 / 33);
  EXPECT_THAT(run.peak_bytes, ElementsAre(4, 3, 2, 1));
  EXPECT_EQ(Even(ScheduleKind::kInterleaved, 4, 8, {1, 1, 1, 0}, 2).makespan, 28.5);
  EXPECT_EQ(Even(ScheduleKind::kZbH1, 4, 8, {1, 1, 1, 0}).makespan, 27);
  EXPECT_EQ(Even(ScheduleKind::kZbV, 4, 8, {1, 1, 1, 0}, 2).span, 24);
  EXPECT_EQ(Even(ScheduleKind::kGPipe, 4, 8, {0, 0, 0, 0}).bubble, 0);
}

TEST(Simulate, InterleavingGainsWhetherOrNotTheRanksDivideTheMicrobatches) {
  for (int microbatches = 4; microbatches <= 20; ++microbatches) {
    EXPECT_EQ(Even(ScheduleKind::kInterleaved, 4, microbatches, {1, 1, 1, 0}, 2).makespan,
              3 * microbatches + 4.5);
  }
}

TEST(Simulate, ChargesTransfersOnlyBetweenRanks) {
  const std::vector<StageCost> costs = {
      {.forward = 1, .transfer = 10, .activation_bytes = 3},
      {.forward = 1, .transfer = 100, .activation_bytes = 5},
      {.forward = 1, .transfer = 1000, .activation_bytes = 4, .state_bytes = 20},
      {.forward = 1, .transfer = 10000}};
  ASSERT_OK_AND_ASSIGN(const Simulation run, Simulate(ForwardOnly({0, 1, 1, 0}, 1), costs));
  EXPECT_EQ(run.makespan, 1014);
  EXPECT_EQ(run.events[1][0].start, 11);
  EXPECT_THAT(run.peak_bytes, ElementsAre(3, 25));
}

TEST(Simulate, ChargesTheOverheadOnlyToSplitBackward) {
  const StageCost cost = {.forward = 1, .input = 2, .weight = 4, .split_overhead = 8};
  EXPECT_EQ(Simulate(*MakeSchedule(ScheduleKind::kOneFOneB, 1, 1), {cost})->makespan, 7);
  EXPECT_EQ(Simulate(*MakeSchedule(ScheduleKind::kZbH1, 1, 1), {cost})->makespan, 15);
}

TEST(Simulate, RefusesBadCosts) {
  const Schedule schedule = *MakeSchedule(ScheduleKind::kOneFOneB, 1, 4);
  EXPECT_THAT(Simulate(schedule, {}), Fails("costs for 0"));
  EXPECT_THAT(Simulate(schedule, {{.input = -1}}), Fails("stage 0 has the time -1"));
  EXPECT_THAT(Simulate(schedule, {{.transfer = std::numeric_limits<double>::quiet_NaN()}}),
              Fails("nan"));
  EXPECT_THAT(Simulate(schedule, {{.forward = 1e308}}), Fails("overflows"));
  EXPECT_THAT(Simulate(schedule, {{.activation_bytes = int64_t{1} << 62}}), Fails("overflows"));
  EXPECT_THAT(Simulate(schedule, {{.freed_by_input_bytes = 1}}), Fails("frees more"));
}

}  // namespace
}  // namespace baton::partition
