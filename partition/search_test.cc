#include "baton/partition/search.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "baton/base/testing/testing.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;

// The last column of table 5 of "Zero Bubble Pipeline Parallelism", at twice 1F1B's memory. As
// there, I frees what W does not need, here taken to be half.
TEST(SearchSchedule, MatchesThePublishedSearch) {
  struct Row {
    int ranks, microbatches;
    double forward, input, weight, transfer, rate;
  };
  for (const Row& row :
       {Row{8, 24, 18522, 18086, 9337, 601, .0433}, Row{8, 32, 29802, 29428, 19530, 577, .0022},
        Row{16, 48, 11347, 11248, 8132, 377, .0066}, Row{32, 96, 10419, 10207, 7715, 408, .0038}}) {
    const std::vector<StageCost> costs(row.ranks, {.forward = row.forward,
                                                   .input = row.input,
                                                   .weight = row.weight,
                                                   .transfer = row.transfer,
                                                   .activation_bytes = 2,
                                                   .freed_by_input_bytes = 1});
    const int64_t cap =
        2 * Simulate(*MakeSchedule(ScheduleKind::kOneFOneB, row.ranks, row.microbatches), costs)
                ->peak_bytes[0];
    ASSERT_OK_AND_ASSIGN(
        const Schedule schedule,
        SearchSchedule(costs,
                       {.microbatches = row.microbatches, .memory_cap = cap, .by_span = true}));
    ASSERT_OK_AND_ASSIGN(const Simulation run, Simulate(schedule, costs));
    EXPECT_LE(1 - row.microbatches * (row.forward + row.input + row.weight) / run.span,
              row.rate + 0.005);
    EXPECT_LE(std::ranges::max(run.peak_bytes), cap);
  }
}

TEST(SearchSchedule, IsValidAndKeepsToTheCapOnUnevenStages) {
  std::mt19937 random(1);
  const auto time = [&] { return static_cast<double>(random() % 5); };
  for (int ranks = 1; ranks <= 16; ++ranks) {
    for (int microbatches = 1; microbatches <= 40; ++microbatches) {
      std::vector<StageCost> costs;
      for (int rank = 0; rank < ranks; ++rank) {
        const auto bytes = static_cast<int64_t>(random() % 5);
        costs.push_back(
            {time(), time(), time(), time() / 8, time() / 4, bytes, bytes / (1 + rank % 3), 3});
      }
      const auto cap = static_cast<int64_t>(7 + random() % (8 * ranks));
      ASSERT_OK_AND_ASSIGN(
          const Schedule schedule,
          SearchSchedule(costs, {.microbatches = microbatches, .memory_cap = cap}));
      ASSERT_OK_AND_ASSIGN(const Simulation run, Simulate(schedule, costs));
      ASSERT_LE(std::ranges::max(run.peak_bytes), cap);
      const Simulation h1 =
          Simulate(*MakeSchedule(ScheduleKind::kZbH1, ranks, microbatches), costs).value();
      if (std::ranges::max(h1.peak_bytes) <= cap) {
        ASSERT_LE(run.makespan, h1.makespan);
      }
    }
  }
}

TEST(SearchSchedule, SaysTheLeastMemoryThatWouldDo) {
  const StageCost cost = {.forward = 1, .activation_bytes = 5, .state_bytes = 7};
  EXPECT_THAT(SearchSchedule({cost}, {.memory_cap = 11}), Fails("(12 bytes)"));
  EXPECT_OK(SearchSchedule({cost, cost}, {.microbatches = 3, .memory_cap = 12}));
  EXPECT_THAT(SearchSchedule({}, {}), Fails("at least one rank"));
}

}  // namespace
}  // namespace baton::partition
