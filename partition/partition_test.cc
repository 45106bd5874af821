#include "baton/partition/partition.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <tuple>

#include "baton/base/testing/testing.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;
using ::testing::AnyOf;
using ::testing::Each;
using ::testing::ElementsAre;
using Costs = std::vector<int64_t>;
using Reals = std::vector<double>;

// The stages' sizes, after checking that they cover the layers in order.
std::vector<int> Sizes(const Partition& partition, int layers) {
  std::vector<int> sizes;
  int end = 0;
  for (const Range& range : partition) {
    EXPECT_EQ(range.begin, end);
    EXPECT_GT(range.size(), 0);
    sizes.push_back(range.size());
    end = range.end;
  }
  EXPECT_EQ(end, layers);
  return sizes;
}

int64_t CostOf(const Costs& costs, Range range) {
  return std::accumulate(costs.begin() + range.begin, costs.begin() + range.end, int64_t{0});
}

// What `Balanced` promises to minimize, in order.
using Score = std::tuple<int64_t, int64_t, int64_t>;

Score ScoreOf(const Costs& costs, const Partition& partition) {
  Score score;
  auto& [bottleneck, cost_squares, size_squares] = score;
  for (const Range& range : partition) {
    const int64_t cost = CostOf(costs, range);
    bottleneck = std::max(bottleneck, cost);
    cost_squares += cost * cost;
    size_squares += int64_t{range.size()} * range.size();
  }
  return score;
}

Score BruteForce(const Costs& costs, int stages) {
  const int layers = static_cast<int>(costs.size());
  Score best = {std::numeric_limits<int64_t>::max(), 0, 0};
  for (unsigned cuts = 0; cuts < 1u << (layers - 1); ++cuts) {
    if (std::popcount(cuts) != stages - 1) continue;
    Partition partition;
    for (int begin = 0, end = 1; end <= layers; ++end) {
      if (end < layers && (cuts >> (end - 1) & 1) == 0) continue;
      partition.push_back({begin, end});
      begin = end;
    }
    best = std::min(best, ScoreOf(costs, partition));
  }
  return best;
}

TEST(Balanced, MatchesBruteForce) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const int layers = 1 + static_cast<int>(random() % 12);
    const int stages = 1 + static_cast<int>(random() % layers);
    Costs costs(layers);
    for (int64_t& cost : costs)
      cost = static_cast<int64_t>(random() % (2u << random() % (1 + trial % 10)));
    SCOPED_TRACE(::testing::PrintToString(costs) + " on " + std::to_string(stages));
    ASSERT_OK_AND_ASSIGN(const Partition partition, Balanced(costs, stages));
    ASSERT_EQ(std::ssize(Sizes(partition, layers)), stages);
    ASSERT_EQ(ScoreOf(costs, partition), BruteForce(costs, stages));
    Reals reals;
    for (const int64_t cost : costs) reals.push_back(std::ldexp(cost, trial % 3 * 1000 - 1070));
    ASSERT_EQ(Balanced(reals, stages).value(), partition);
  }
}

TEST(Balanced, KnownCases) {
  EXPECT_EQ(Balanced(Costs{1, 4, 2, 2}, 3).value(), (Partition{{0, 1}, {1, 2}, {2, 4}}));
  EXPECT_THAT(Sizes(Balanced(Costs(5, 1), 4).value(), 5), ElementsAre(1, 1, 1, 2));
  EXPECT_THAT(Sizes(Balanced(Reals(42, 0.1), 16).value(), 42), Each(AnyOf(2, 3)));
  EXPECT_THAT(Sizes(Balanced(Reals(8, 0), 4).value(), 8), Each(2));
  EXPECT_THAT(Sizes(Balanced(Costs{1, 1, 1, 1, 1, 1, 99}, 4).value(), 7), ElementsAre(2, 2, 2, 1));
  const int64_t half = std::numeric_limits<int64_t>::max() / 2;
  EXPECT_THAT(Sizes(Balanced(Costs{half, 1, half - 1, 1}, 2).value(), 4), ElementsAre(2, 2));
}

TEST(Balanced, IsOptimalOnHugeInputs) {
  std::mt19937 random(2);
  for (const auto& [layers, stages, spike] :
       {std::tuple{1'000'000, 1024, 0}, {1'000'000, 1024, 10'000'000}, {100'000, 60'000, 0}}) {
    Costs costs(layers);
    for (int64_t& cost : costs) cost = static_cast<int64_t>(random() % 1000);
    costs[layers / 3] += spike;
    ASSERT_OK_AND_ASSIGN(const Partition partition, Balanced(costs, stages));
    ASSERT_EQ(std::ssize(Sizes(partition, layers)), stages);
    // Under any lower limit, a layer does not fit, or even the fullest stages are too few.
    const int64_t limit = std::get<0>(ScoreOf(costs, partition)) - 1;
    int needed = 1;
    int64_t load = 0;
    for (const int64_t cost : costs) {
      load += cost;
      if (load <= limit) continue;
      ++needed;
      load = cost;
    }
    EXPECT_TRUE(std::ranges::max(costs) > limit || needed > stages);
  }
}

TEST(Balanced, NamesTheCauseOfAnError) {
  EXPECT_THAT(Balanced(Costs{1, 2}, 3), Fails("fewer layers (2) than stages (3)"));
  EXPECT_THAT(Balanced(Reals{}, 1), Fails("fewer layers"));
  EXPECT_THAT(Balanced(Costs{1}, 0), Fails("at least one stage"));
  EXPECT_THAT(Balanced(Costs{1, -2}, 1), Fails("layer 1 has the cost -2"));
  EXPECT_THAT(Balanced(Reals{-0.5}, 1), Fails("layer 0 has the cost -0.5"));
  EXPECT_THAT(Balanced(Reals{1, NAN}, 1), Fails("layer 1 has the cost nan"));
  EXPECT_THAT(Balanced(Reals{INFINITY}, 1), Fails("layer 0 has the cost inf"));
  EXPECT_THAT(Balanced(Reals{1e308, 1e308}, 2), Fails("overflows"));
  EXPECT_THAT(Balanced(Costs{std::numeric_limits<int64_t>::max(), 1}, 2), Fails("overflows int64"));
}

TEST(Uniform, LaterStagesTakeTheRemainder) {
  EXPECT_THAT(Sizes(Uniform(30, 4).value(), 30), ElementsAre(7, 7, 8, 8));
  EXPECT_THAT(Sizes(Uniform(3, 3).value(), 3), ElementsAre(1, 1, 1));
  EXPECT_THAT(Uniform(2, 3), Fails("fewer layers"));
  EXPECT_THAT(Uniform(2, -1), Fails("at least one stage"));
}

TEST(Uniform, LaterRanksTakeTheRemainderOfEachRound) {
  EXPECT_THAT(Sizes(Uniform(10, 4, 2).value(), 10), ElementsAre(1, 1, 1, 2, 1, 1, 1, 2));
  EXPECT_THAT(Sizes(Uniform(11, 4, 2, Placement::kV).value(), 11),
              ElementsAre(1, 1, 1, 2, 2, 2, 1, 1));
  for (int ranks = 1; ranks <= 6; ++ranks) {
    for (int chunks = 1; chunks <= 4; ++chunks) {
      for (int layers = ranks * chunks; layers < 60; ++layers) {
        const auto [least, most] =
            std::ranges::minmax(Sizes(Uniform(layers, ranks, chunks).value(), layers));
        EXPECT_LE(most - least, 1);
      }
    }
  }
  EXPECT_THAT(Uniform(7, 4, 2), Fails("fewer layers (7) than stages (8)"));
  EXPECT_THAT(Uniform(7, 1 << 30, 1 << 30), Fails("at most 2^24"));
  EXPECT_THAT(Uniform(7, 2, 0), Fails("must be positive"));
}

TEST(ByRank, PlacesRoundRobinOrInAV) {
  const Partition stages = {{0, 1}, {1, 4}, {4, 7}, {7, 8}};
  EXPECT_THAT(ByRank(stages, 2).value(),
              ElementsAre(Partition{{0, 1}, {4, 7}}, Partition{{1, 4}, {7, 8}}));
  EXPECT_THAT(ByRank(stages, 2, Placement::kV).value(),
              ElementsAre(Partition{{0, 1}, {7, 8}}, Partition{{1, 4}, {4, 7}}));
  EXPECT_THAT(StageRanks(2, 3, Placement::kV).value(), ElementsAre(0, 1, 1, 0, 0, 1));
  EXPECT_THAT(ByRank(stages, 3), Fails("4 stages cannot be shared evenly by 3 ranks"));
  EXPECT_THAT(ByRank(stages, 0), Fails("0 ranks"));
}

TEST(AtMarks, CutsBeforeEachMark) {
  EXPECT_EQ(AtMarks({2, 3}, 5).value(), (Partition{{0, 2}, {2, 3}, {3, 5}}));
  EXPECT_EQ(AtMarks({0, 2, 3}, 5).value(), AtMarks({2, 3}, 5).value());
  EXPECT_EQ(AtMarks({}, 5).value(), (Partition{{0, 5}}));
  EXPECT_THAT(AtMarks({2, 2}, 5), Fails("mark at layer 2"));
  EXPECT_THAT(AtMarks({5}, 5), Fails("mark at layer 5"));
  EXPECT_THAT(AtMarks({-1}, 5), Fails("mark at layer -1"));
  EXPECT_THAT(AtMarks({}, 0), Fails("fewer layers"));
}

TEST(FromSizes, ChecksTheSizes) {
  EXPECT_EQ(FromSizes({3, 5}, 8).value(), (Partition{{0, 3}, {3, 8}}));
  EXPECT_THAT(FromSizes({3, 4}, 8), Fails("add up to 7, but there are 8 layers"));
  EXPECT_THAT(FromSizes({8, 0}, 8), Fails("stage 1 has 0 layers"));
  EXPECT_THAT(FromSizes({2147483647, 2147483647, 10}, 8), Fails("add up to 4294967304"));
  EXPECT_THAT(FromSizes({}, 8), Fails("at least one stage"));
}

}  // namespace
}  // namespace baton::partition
