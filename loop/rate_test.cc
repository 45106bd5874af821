#include "baton/loop/rate.h"

#include <cmath>

#include "gtest/gtest.h"

namespace baton::loop {
namespace {

TEST(ConstantRate, WarmsUpFromStepOne) {
  const Rate rate = ConstantRate(2, 4);
  EXPECT_EQ(rate(1), 0.5);
  EXPECT_EQ(rate(4), 2);
  EXPECT_EQ(rate(1000), 2);
  EXPECT_EQ(ConstantRate(2)(1), 2);
}

TEST(CosineRate, FallsFromThePeakToTheFinalFraction) {
  const Rate rate = CosineRate(2, 10, 110);
  EXPECT_DOUBLE_EQ(rate(5), 1);
  EXPECT_DOUBLE_EQ(rate(10), 2);
  EXPECT_DOUBLE_EQ(rate(35), 1.1 + 0.9 * std::sqrt(0.5));
  EXPECT_DOUBLE_EQ(rate(60), 1.1);
  EXPECT_DOUBLE_EQ(rate(110), 0.2);
  EXPECT_DOUBLE_EQ(rate(500), 0.2);
}

TEST(CosineRate, AWarmUpMayFillTheRun) {
  EXPECT_EQ(CosineRate(2, 10, 10)(10), 2);
  EXPECT_EQ(CosineRate(2, 20, 10)(10), 1);
}

TEST(Rate, LinearInverseSqrtAndStep) {
  const Rate linear = LinearRate(8, 2, 6, 0.5);
  EXPECT_DOUBLE_EQ(linear(1), 4);
  EXPECT_DOUBLE_EQ(linear(3), 7);
  EXPECT_DOUBLE_EQ(linear(60), 4);
  EXPECT_DOUBLE_EQ(InverseSqrtRate(8, 4)(2), 4);
  EXPECT_DOUBLE_EQ(InverseSqrtRate(8, 4)(64), 2);
  EXPECT_DOUBLE_EQ(InverseSqrtRate(8, 0)(4), 4);
  EXPECT_DOUBLE_EQ(StepRate(8, 3, 0.5)(3), 8);
  EXPECT_DOUBLE_EQ(StepRate(8, 3, 0.5)(7), 2);
  EXPECT_DOUBLE_EQ(StepRate(8, 0, 0.5)(7), 8);
}

}  // namespace
}  // namespace baton::loop
