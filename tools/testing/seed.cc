// Seeds LibTorch's CPU generator before each test. LibTorch would otherwise seed it at random, and
// a comparison within a tolerance would fail on a rare draw that nobody could repeat.
//
// The seed is --gtest_random_seed, which is 0 by default, plus the round of --gtest_repeat.
#include <ATen/CPUGeneratorImpl.h>

#include "gtest/gtest.h"

namespace baton::testing {
namespace {

class Seeder : public ::testing::EmptyTestEventListener {
  void OnTestIterationStart(const ::testing::UnitTest& /*tests*/, int iteration) override {
    seed_ = GTEST_FLAG_GET(random_seed) + iteration;
  }

  void OnTestStart(const ::testing::TestInfo& /*test*/) override {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    generator.set_current_seed(seed_);
  }

  int seed_ = 0;
};

[[maybe_unused]] const bool kRegistered = [] {
  ::testing::UnitTest::GetInstance()->listeners().Append(new Seeder);
  return true;
}();

}  // namespace
}  // namespace baton::testing
