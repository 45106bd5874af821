#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/rand.h>

#include <array>

#include "gtest/gtest.h"

namespace baton::testing {
namespace {

class SeedTest : public ::testing::TestWithParam<int> {};

// The second instance shows that the draws of an earlier test do not carry over.
TEST_P(SeedTest, EachTestStartsFromTheFlagsSeed) {
  static std::array<int, 2> rounds = {};  // Of --gtest_repeat, for each instance.
  const at::Generator fresh =
      at::detail::createCPUGenerator(GTEST_FLAG_GET(random_seed) + rounds.at(GetParam())++);
  EXPECT_TRUE(at::rand({8}).equal(at::rand({8}, fresh)));
}

INSTANTIATE_TEST_SUITE_P(Twice, SeedTest, ::testing::Range(0, 2));

}  // namespace
}  // namespace baton::testing
