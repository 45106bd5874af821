#include "baton/partition/planner.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "baton/base/testing/testing.h"
#include "baton/partition/internal/brute_force.h"
#include "baton/partition/memory_cap.h"
#include "baton/partition/simulator.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;
using ::testing::ElementsAre;

using enum ScheduleKind;

Profile Layers(const std::vector<double>& costs) {
  Profile profile;
  for (const double cost : costs)
    profile.layers.push_back({.forward = cost,
                              .input = cost,
                              .weight = cost,
                              .activation_bytes = 10,
                              .parameter_bytes = 1});
  return profile;
}

Simulation Simulated(const Profile& profile, const Partition& partition, const Schedule& schedule) {
  return Simulate(schedule, StageCosts(profile, partition, schedule).value()).value();
}

TEST(MakePlan, MatchesBruteForce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 150; ++trial) {
    const int ranks = 1 + trial % 3;
    const int layers = ranks + static_cast<int>(random() % 7);
    const int microbatches = 1 + static_cast<int>(random() % 7);
    const Profile profile = internal::RandomProfile(layers, random);
    std::vector<std::pair<int64_t, double>> all;
    for (const auto& [kind, chunks] :
         std::vector<std::pair<ScheduleKind, int>>{{kGPipe, 1},
                                                   {kOneFOneB, 1},
                                                   {kZbH1, 1},
                                                   {kZbH2, 1},
                                                   {kZbV, 2},
                                                   {kInterleaved, 2},
                                                   {kInterleaved, 3},
                                                   {kInterleaved, 4}}) {
      const Schedule schedule = MakeSchedule(kind, ranks, microbatches, chunks).value();
      for (const Partition& partition : internal::AllPartitions(layers, schedule.stages())) {
        const Simulation run = Simulated(profile, partition, schedule);
        all.emplace_back(std::ranges::max(run.peak_bytes), run.makespan);
      }
    }
    const int64_t least = std::ranges::min(all).first;
    PlanOptions options = {.ranks = ranks, .microbatches = microbatches, .memory_cap = least - 1};
    ASSERT_THAT(MakePlan(profile, options), Fails(absl::StrCat("(", least, " bytes)")));
    for (const int64_t cap : {least, least + 30, least + 10000}) {
      double best = 1e9;
      for (const auto& [peak, makespan] : all) best = peak <= cap ? std::min(best, makespan) : best;
      options.memory_cap = cap;
      ASSERT_OK_AND_ASSIGN(const Plan plan, MakePlan(profile, options));
      const Simulation run = Simulated(profile, plan.partition,
                                       *MakeSchedule(plan.kind, ranks, microbatches, plan.chunks));
      ASSERT_EQ(plan.step_seconds, run.makespan);
      ASSERT_EQ(plan.peak_bytes, std::ranges::max(run.peak_bytes));
      ASSERT_LE(plan.peak_bytes, cap);
      ASSERT_LE(plan.step_seconds, 1.01 * best);
      const Candidate& next = plan.alternatives.at(0);
      ASSERT_EQ(std::min(plan.step_seconds, next.fits ? next.step_seconds : 1e9), best);
    }
  }
}

TEST(MakePlan, PutsATiedEmbeddingAndHeadOnOneRank) {
  Profile profile = Layers({0, 1, 1, 1, 1, 1, 1, 5.5});
  profile.ties = {{.layers = {0, 7}, .parameter_bytes = 10, .update = 2}};
  profile.all_reduce_bytes_per_second = 1;
  ASSERT_OK_AND_ASSIGN(const Plan plan, MakePlan(profile, {.ranks = 2, .microbatches = 8}));
  EXPECT_EQ(plan.kind, kZbV);
  EXPECT_THAT(ByRank(plan.partition, 2, Placement::kV)->front(),
              ElementsAre(Range{0, 1}, Range{7, 8}));
  EXPECT_EQ(plan.step_seconds,
            Simulated(profile, plan.partition, *MakeSchedule(kZbV, 2, 8)).makespan + 2);
  ASSERT_OK_AND_ASSIGN(const Plan apart,
                       MakePlan(profile, {.ranks = 2, .microbatches = 8, .kind = kZbH1}));
  EXPECT_EQ(apart.step_seconds,
            Simulated(profile, apart.partition, *MakeSchedule(kZbH1, 2, 8)).makespan + 10 + 2);
  EXPECT_THAT(Explain(plan), ::testing::HasSubstr("* zb_v"));
}

TEST(MakePlan, BalancesRanksWhenThereAreTooManyPartitionsToTry) {
  // The head outweighs any other stage, so even stages overload its rank. Each rank's share is 20.
  std::vector<double> costs(144, 1);
  costs.push_back(16);
  const Profile profile = Layers(costs);
  PlanOptions options = {.ranks = 8, .microbatches = 64, .kind = kZbV};
  ASSERT_OK_AND_ASSIGN(const Plan plan, MakePlan(profile, options));
  EXPECT_LT(plan.step_seconds,
            0.95 * Simulated(profile, *Balanced(costs, 16), *MakeSchedule(kZbV, 8, 64)).makespan);
  EXPECT_EQ(MakePlan(profile, options).value(), plan);

  options.memory_cap = 1;
  const std::string message(MakePlan(profile, options).status().message());
  const int64_t least = std::stoll(message.substr(message.rfind('(') + 1));
  options.memory_cap = least;
  EXPECT_EQ(MakePlan(profile, options).value().peak_bytes, least);
  options.memory_cap = least - 1;
  EXPECT_EQ(MakePlan(profile, options).status().code(), absl::StatusCode::kResourceExhausted);
}

TEST(MakePlan, PrefersLessMemoryAndThenTheSimpler) {
  Profile profile = Layers({1, 1, 1, 1});
  EXPECT_EQ(MakePlan(profile, {.microbatches = 8}).value().kind, kOneFOneB);
  EXPECT_EQ(MakePlan(profile, {.ranks = 2, .microbatches = 1000}).value().kind, kOneFOneB);
  EXPECT_EQ(MakePlan(profile, {.ranks = 4, .microbatches = 8}).value().kind, kZbH1);
  profile.split_overhead = 2;
  EXPECT_EQ(MakePlan(profile, {.ranks = 4, .microbatches = 8}).value().kind, kOneFOneB);
}

TEST(MakePlan, KeepsToConstraints) {
  Profile profile = Layers({1, 1, 1, 1, 1, 9});
  profile.layers[0].parameter_bytes = 50;
  const auto plan = [&](PlanOptions options) {
    options.ranks = 2;
    options.microbatches = 4;
    return MakePlan(profile, options);
  };
  EXPECT_EQ(plan({.kind = kGPipe}).value().partition, *FromSizes({5, 1}, 6));
  EXPECT_EQ(plan({.chunks = 1, .method = Method::kUniform}).value().partition,
            *FromSizes({3, 3}, 6));
  EXPECT_EQ(plan({.chunks = 1, .method = Method::kParameters}).value().partition,
            *FromSizes({1, 5}, 6));
  EXPECT_EQ(plan({.kind = kZbV, .chunks = 1}).value().chunks, 2);
  EXPECT_EQ(plan({.chunks = 3}).value().chunks, 3);
  const Partition four = *FromSizes({1, 2, 2, 1}, 6);
  EXPECT_EQ(plan({.partition = four}).value().partition, four);
  EXPECT_THAT(plan({.kind = kOneFOneB, .partition = four}), Fails("one chunk, not 2"));
  EXPECT_THAT(plan({.kind = kZbV, .partition = *Uniform(6, 2)}),
              Fails("has 2 stages, but 2 ranks of 2 chunks need 4"));
  EXPECT_THAT(plan({.partition = *Uniform(6, 3)}), Fails("3 stages cannot be shared"));
  EXPECT_THAT(plan({.partition = *Uniform(5, 2)}), Fails("holds 5 layers"));
  EXPECT_THAT(plan({.memory_cap = 1, .partition = four}), Fails("least that would do"));
  EXPECT_THAT(plan({.chunks = 4}), Fails("fewer layers (6) than stages (8)"));
  EXPECT_THAT(plan({.chunks = 0}), Fails("at least one chunk"));
  EXPECT_THAT(MakePlan(profile, {.ranks = 7}), Fails("fewer layers (6) than stages (7)"));
  EXPECT_THAT(MakePlan(profile, {.ranks = 0}), Fails("at least one rank"));
  EXPECT_THAT(MakePlan({}, {}), Fails("no layers"));
}

// The last rank of ZB-H1 runs four I's before its first W, and 1F1B defers nothing.
TEST(PlannerTest, CountsWhatSplitBackwardDefers) {
  Profile profile;
  profile.layers.assign(
      4, {.forward = 1, .input = 1, .weight = 1, .activation_bytes = 100, .deferred_bytes = 50});
  PlanOptions options = {.ranks = 4, .microbatches = 8, .kind = ScheduleKind::kZbH1};
  EXPECT_EQ(MakePlan(profile, options).value().peak_bytes, 4 * 150);
  options.kind = ScheduleKind::kOneFOneB;
  EXPECT_EQ(MakePlan(profile, options).value().peak_bytes, 4 * 100);
}

}  // namespace
}  // namespace baton::partition
