#include "baton/partition/memory_cap.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "baton/base/testing/testing.h"
#include "baton/partition/internal/brute_force.h"
#include "baton/partition/simulator.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;

// The bottleneck and the peak bytes.
std::pair<double, int64_t> Measure(const Profile& profile, const Partition& partition,
                                   const Schedule& schedule) {
  const std::vector<StageCost> costs = StageCosts(profile, partition, schedule).value();
  double bottleneck = 0;
  for (const StageCost& cost : costs)
    bottleneck = std::max(bottleneck, cost.forward + cost.input + cost.weight);
  return {bottleneck, std::ranges::max(Simulate(schedule, costs)->peak_bytes)};
}

TEST(BalancedWithin, MatchesBruteForce) {
  std::mt19937 random(1);
  int binding = 0;
  for (int trial = 0; trial < 900; ++trial) {
    const Schedule schedule =
        MakeSchedule(static_cast<ScheduleKind>(trial % 6), 1 + static_cast<int>(random() % 4),
                     1 + static_cast<int>(random() % 8), trial % 6 == 2 ? 2 : 1)
            .value();
    const int layers = schedule.stages() + static_cast<int>(random() % 5);
    const Profile profile = internal::RandomProfile(layers, random);
    std::vector<std::pair<double, int64_t>> all;
    for (const Partition& partition : internal::AllPartitions(layers, schedule.stages()))
      all.push_back(Measure(profile, partition, schedule));
    std::ranges::sort(all);
    const int64_t least = std::ranges::min(all, {}, &std::pair<double, int64_t>::second).second;
    ASSERT_THAT(BalancedWithin(profile, schedule, least - 1),
                Fails(absl::StrCat("(", least, " bytes)")));
    for (const int64_t cap : {least, least + 20, least + 1000}) {
      const double best =
          std::ranges::find_if(all, [&](auto one) { return one.second <= cap; })->first;
      ASSERT_OK_AND_ASSIGN(const Partition partition, BalancedWithin(profile, schedule, cap));
      const auto [bottleneck, peak] = Measure(profile, partition, schedule);
      ASSERT_EQ(bottleneck, best) << trial;
      ASSERT_LE(peak, cap);
      binding += best > all[0].first;
    }
  }
  EXPECT_GT(binding, 200);
}

TEST(BalancedWithin, GivesEarlyRanksFewerLayersUnder1F1B) {
  // Rank r holds 8 - r microbatches, so at most 840 / (8 - r) layers: 105, 120, 140 and then
  // enough.
  const Profile profile = {
      .layers = std::vector<LayerProfile>(1200, {.forward = 1, .activation_bytes = 1})};
  EXPECT_EQ(BalancedWithin(profile, *MakeSchedule(ScheduleKind::kOneFOneB, 8, 8), 840).value(),
            FromSizes({105, 120, 140, 167, 167, 167, 167, 167}, 1200).value());
}

TEST(StageCosts, CountsATiedWeightOnceOnARank) {
  const Profile profile = {.layers = std::vector<LayerProfile>(4, {.state_bytes = 1}),
                           .ties = {{.layers = {0, 3}, .state_bytes = 100}}};
  const auto peaks = [&](ScheduleKind kind) {
    const Schedule schedule = MakeSchedule(kind, 2, 1, 2).value();
    return Simulate(schedule, StageCosts(profile, *Uniform(4, 4), schedule).value())->peak_bytes;
  };
  EXPECT_THAT(peaks(ScheduleKind::kZbV), ::testing::ElementsAre(102, 2));
  EXPECT_THAT(peaks(ScheduleKind::kInterleaved), ::testing::ElementsAre(102, 102));
  EXPECT_THAT(StageCosts(profile, {{0, 9}}, *MakeSchedule(ScheduleKind::kOneFOneB, 1, 1)),
              Fails("holds 9 layers"));
  EXPECT_THAT(StageCosts(profile, {{0, 4}}, *MakeSchedule(ScheduleKind::kOneFOneB, 2, 1)),
              Fails("has 1 stages"));
}

}  // namespace
}  // namespace baton::partition
