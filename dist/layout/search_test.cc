#include "baton/dist/layout/search.h"

#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/dist/layout/transformer.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace baton::dist::internal {
namespace {

using checkpoint::Mode;
using ::testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;
constexpr Transformer kModel = {6, 1024, 8, 2, 128, 4096, true, 32000, true};

Cluster FourRanks(int64_t cap) {
  return {.ranks = 4,
          .ranks_per_machine = 2,
          .within_machine = {1e-5, 2e10, 2e10},
          .between_machines = {5e-5, 4e9, 4e9},
          .memory_cap = cap,
          .reserved_bytes = 100 * kMiB,
          .fragmentation = 1.05};
}

// A pass through a layer also takes a fixed time, so that smaller microbatches are less efficient.
ModelCosts Costs(const Cluster& cluster) {
  ModelCosts costs = EstimateCosts(kModel, {.context = 1024}, {2e13, 5e11}, cluster);
  costs.profile = [plain = costs.profile](int tensor, int64_t samples) {
    auto profile = plain(tensor, samples);
    for (auto& layer : profile->layers) layer.forward += 1e-3;
    return profile;
  };
  return costs;
}

// Each layout, asked for by itself.
std::vector<Choice> Sweep(const Cluster& cluster) {
  std::vector<Choice> all;
  for (const int pipeline : {1, 2, 4}) {
    for (const int tensor : {1, 2}) {
      for (const int64_t microbatch : {1, 2, 4}) {
        for (const std::string_view zero : kZeroNames) {
          const LayoutRequest request = {16, microbatch, true,           pipeline,
                                         {}, tensor,     ParseZero(zero)};
          auto choice = SearchLayout(Costs(cluster), cluster, request);
          if (choice.ok()) all.push_back(*std::move(choice));
        }
      }
    }
  }
  return all;
}

TEST(SearchLayoutTest, FindsWhatASweepDoesUnderEachCap) {
  std::set<std::string> chosen;
  for (const int64_t cap : {100'000, 2500, 1600, 1300, 1150}) {
    const Cluster cluster = FourRanks(cap * kMiB);
    const auto choice = SearchLayout(Costs(cluster), cluster, {.batch = 16, .microbatch = 4});
    ASSERT_TRUE(choice.ok()) << choice.status();
    EXPECT_LE(choice->peak_bytes, cap * kMiB);
    const double best = std::ranges::min(Sweep(cluster), {}, &Choice::seconds).seconds;
    EXPECT_GE(choice->seconds, best);
    EXPECT_LE(choice->seconds, 1.05 * best) << choice->Flags();
    chosen.insert(choice->Flags());
  }
  EXPECT_GE(chosen.size(), 3);
}

TEST(SearchLayoutTest, TheCapThatItAsksForIsTheLeastThatDoes) {
  const auto search = [](int64_t mebibytes) {
    const Cluster cluster = FourRanks(mebibytes * kMiB);
    return SearchLayout(Costs(cluster), cluster, {.batch = 16, .microbatch = 4}).status();
  };
  int64_t low = 0;
  int64_t least = 4096;
  while (low + 1 < least) (search((low + least) / 2).ok() ? least : low) = (low + least) / 2;
  for (const int64_t cap : {int64_t{1}, least / 2, least - 1}) {
    EXPECT_TRUE(absl::IsResourceExhausted(search(cap)));
    EXPECT_THAT(search(cap).message(), HasSubstr(absl::StrCat("that does is ", least, "MiB")));
  }
}

TEST(SearchLayoutTest, OneRankWithRoomMeasuresOnlyTheSmallestAndTheLargestMicrobatch) {
  ModelCosts costs = Costs({});
  int calls = 0;
  costs.profile = [&, plain = costs.profile](int tensor, int64_t samples) {
    ++calls;
    return plain(tensor, samples);
  };
  costs.recomputation = nullptr;
  const auto choice = SearchLayout(costs, {}, {.batch = 16, .microbatch = 8});
  EXPECT_EQ(choice.value().Flags(),
            "--pipeline=1 --data_parallel=1 --tensor_parallel=1 --shard=none --microbatch=8 "
            "--recompute=none");
  EXPECT_EQ(calls, 2);
}

// Some of the caps let the search time a microbatch that is too large to train on.
TEST(SearchLayoutTest, NoiseDoesNotLowerTheMicrobatch) {
  const ModelCosts exact = EstimateCosts(kModel, {.context = 1024}, {2e13, 5e11}, {});
  const LayoutRequest request = {.batch = 16, .microbatch = 16, .recomputing = {Mode::kNone}};
  std::set<int64_t> sizes;
  for (const int64_t cap : {100'000, 7000, 5000, 4000, 3200}) {
    const Cluster cluster = {.memory_cap = cap * kMiB};
    const int64_t expected = SearchLayout(exact, cluster, request).value().microbatch;
    sizes.insert(expected);
    // Each bit of `slowed` is a microbatch whose timing is disturbed.
    for (int64_t slowed = 1; slowed < 32; ++slowed) {
      ModelCosts noisy = exact;
      noisy.profile = [&](int tensor, int64_t samples) {
        auto profile = exact.profile(tensor, samples);
        if ((samples & slowed) != 0) profile->layers[1].forward *= 3;
        return profile;
      };
      EXPECT_EQ(SearchLayout(noisy, cluster, request).value().microbatch, expected)
          << "cap " << cap << ", slowed " << slowed;
    }
  }
  EXPECT_GE(sizes.size(), 3);
}

TEST(SearchLayoutTest, MeasuresNothingThatWouldPassTheCap) {
  const Cluster cluster = FourRanks(1150 * kMiB);
  ModelCosts costs = Costs(cluster);
  costs.profile = [&, plain = costs.profile](int tensor, int64_t samples) {
    auto profile = plain(tensor, samples);
    for (const auto& layer : profile->layers) EXPECT_LT(layer.activation_bytes, 1150 * kMiB);
    return profile;
  };
  EXPECT_TRUE(SearchLayout(costs, cluster, {.batch = 256, .microbatch = 256}).ok());
}

TEST(SearchLayoutTest, ShardingThatIsAskedForGetsReplicas) {
  const Cluster cluster = FourRanks(INT64_MAX);
  EXPECT_GT(SearchLayout(Costs(cluster), cluster, {.zero = Zero::kParameters}).value().replicas, 1);
}

TEST(SearchLayoutTest, NamesTheNearestGrid) {
  const Cluster cluster = FourRanks(INT64_MAX);
  const auto refusal = [&](const LayoutRequest& request) {
    return std::string(SearchLayout(Costs(cluster), cluster, request).status().message());
  };
  EXPECT_THAT(refusal({.pipeline = 3}), HasSubstr("works is --pipeline=4 --data_parallel=1"));
  EXPECT_THAT(refusal({.replicas = 2, .tensor = 4}),
              HasSubstr("works is --pipeline=1 --data_parallel=2 --tensor_parallel=2"));
}

// Of a trained layer and a frozen one.
TEST(ZeroTest, EachStageDividesMoreOfTheState) {
  const partition::Profile profile = {.layers = {{.parameter_bytes = 400, .state_bytes = 1600},
                                                 {.parameter_bytes = 400, .state_bytes = 400}}};
  const auto state = [&](Zero zero) {
    const auto layers = AmongReplicas(profile, {4, zero}).layers;
    return std::pair(layers[0].state_bytes, layers[1].state_bytes);
  };
  EXPECT_THAT(state(Zero::kNone), ::testing::Pair(1600, 400));
  EXPECT_THAT(state(Zero::kOptimizer), ::testing::Pair(400 + 400 + 200, 400));
  EXPECT_THAT(state(Zero::kGradients), ::testing::Pair(400 + 100 + 200, 400));
  EXPECT_THAT(state(Zero::kParameters), ::testing::Pair(400, 100));
}

}  // namespace
}  // namespace baton::dist::internal
