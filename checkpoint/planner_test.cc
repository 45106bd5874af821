#include "baton/checkpoint/planner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "baton/base/testing/testing.h"

namespace baton::checkpoint {
namespace {

using ::baton::testing::Fails;
using ::testing::Each;
using ::testing::ElementsAre;

LayerCosts Block(int in_flight = 1, int awaiting_weights = 0) {
  return {.name = "block",
          .none = {.bytes = 16},
          .selective = {.seconds = 1, .bytes = 9},
          .full = {.seconds = 10, .bytes = 1},
          .in_flight = in_flight,
          .awaiting_weights = awaiting_weights};
}

std::vector<Plan> AllPlans(const std::vector<LayerCosts>& layers) {
  std::vector<Plan> plans;
  for (int code = 0; code < std::pow(3, layers.size()); ++code) {
    std::vector<Mode> modes;
    for (int rest = code; modes.size() < layers.size(); rest /= 3)
      modes.push_back(kModes[rest % 3]);
    plans.push_back(*EvaluatePlan(layers, modes));
  }
  return plans;
}

TEST(Planner, PeakCountsMicrobatchesAndOneRecomputedLayer) {
  const std::vector modes = {Mode::kFull, Mode::kSelective, Mode::kNone};
  ASSERT_OK_AND_ASSIGN(Plan plan, EvaluatePlan({Block(4), Block(3), Block(2)}, modes));
  EXPECT_EQ(plan.peak_bytes, 4 * 1 + 3 * 9 + 2 * 16 + 16);
  EXPECT_EQ(plan.seconds, 11);
}

TEST(Planner, UnderSplitBackwardRecomputedTensorsStayUntilW) {
  ASSERT_OK_AND_ASSIGN(Plan plan,
                       EvaluatePlan({Block(4, 2), Block(4, 2)}, {Mode::kFull, Mode::kFull}));
  EXPECT_EQ(plan.peak_bytes, 2 * (2 * 1 + 2 * 16) + 1);
  // If every microbatch waits for W, recomputing gains nothing.
  EXPECT_EQ(*LeastBudget({Block(4, 4), Block(4, 4)}), 2 * 4 * 16);
}

TEST(Planner, RecomputesWhereMostMicrobatchesAreInFlight) {
  ASSERT_OK_AND_ASSIGN(Plan plan, PlanRecomputation({Block(1), Block(8)}, 110));
  EXPECT_THAT(plan.modes, ElementsAre(Mode::kNone, Mode::kSelective));
}

TEST(Planner, KeepsEverythingIfItFits) {
  ASSERT_OK_AND_ASSIGN(Plan plan, PlanRecomputation({Block(), Block(), Block()}, 48));
  EXPECT_THAT(plan.modes, Each(Mode::kNone));
  EXPECT_TRUE(PlanRecomputation({}, 0)->modes.empty());
}

TEST(Planner, EqualsBruteForce) {
  std::mt19937 random(1);
  const auto draw = [&](int below) { return static_cast<int>(random() % below); };
  for (int trial = 0; trial < 400; ++trial) {
    std::vector<LayerCosts> layers(1 + draw(6));
    for (LayerCosts& layer : layers) {
      // Also costs that make no sense, as noisy measurements may.
      layer.none = {0, draw(100)};
      layer.selective = {1.0 * draw(8), draw(60)};
      layer.full = {1.0 * draw(30), draw(20)};
      layer.in_flight = draw(5);
      layer.awaiting_weights = trial % 2 == 0 ? 0 : draw(layer.in_flight + 1);
    }
    const std::vector<Plan> all = AllPlans(layers);
    const int64_t least = std::ranges::min(all, {}, &Plan::peak_bytes).peak_bytes;
    ASSERT_EQ(*LeastBudget(layers), least);
    ASSERT_THAT(PlanRecomputation(layers, least - 1),
                Fails("the least that does is " + std::to_string(least) + " bytes"));
    for (const int64_t budget : {least, least + draw(30), least + draw(200), least + draw(900)}) {
      std::pair best(std::numeric_limits<double>::infinity(), int64_t{0});
      for (const Plan& plan : all) {
        if (plan.peak_bytes <= budget) best = std::min(best, {plan.seconds, plan.peak_bytes});
      }
      ASSERT_OK_AND_ASSIGN(Plan plan, PlanRecomputation(layers, budget));
      ASSERT_EQ(std::pair(plan.seconds, plan.peak_bytes), best) << trial;
    }
  }
}

// With time in proportion to bytes no partial plan dominates another, and the search has to thin.
TEST(Planner, StaysWithinTheBudgetWhenItThins) {
  std::mt19937 random(2);
  std::vector<LayerCosts> layers(80);
  int64_t all = 0;
  for (LayerCosts& layer : layers) {
    const int64_t bytes = 1'000'000 + random() % 1'000'000;
    all += layer.none.bytes = bytes;
    const int64_t half = bytes / 2;
    layer.selective = {static_cast<double>(bytes - half), half};
    layer.full = {static_cast<double>(bytes), 0};
  }
  ASSERT_OK_AND_ASSIGN(Plan plan, PlanRecomputation(layers, all / 2));
  EXPECT_LE(plan.peak_bytes, all / 2);
  EXPECT_LE(plan.seconds, all / 2 + 2'100'000);
  EXPECT_OK(PlanRecomputation(layers, *LeastBudget(layers)));
}

TEST(Planner, ErrorsNameTheLayer) {
  LayerCosts head = Block(3);
  head.name = "head";
  EXPECT_THAT(PlanRecomputation({Block(), head}, 5), Fails("layer 'head' holds the most"));
  EXPECT_EQ(PlanRecomputation({head}, -1).status().code(), absl::StatusCode::kResourceExhausted);
  head.full.seconds = std::nan("");
  EXPECT_THAT(PlanRecomputation({head}, 99), Fails("layer 'head': costs must be finite"));
  EXPECT_THAT(LeastBudget({{.none = {.bytes = -1}}}), Fails("layer 0: costs must be"));
  EXPECT_THAT(LeastBudget({{.none = {.bytes = int64_t{1} << 62}, .in_flight = 4}}), Fails("int64"));
  EXPECT_THAT(LeastBudget({Block(1, 2)}), Fails("layer 'block': expected 0 <="));
  EXPECT_THAT(EvaluatePlan({Block()}, {}), Fails("0 modes for 1 layers"));
}

}  // namespace
}  // namespace baton::checkpoint
