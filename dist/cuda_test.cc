#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "baton/base/testing/testing.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist {
namespace {

void ExpectSumOver(const std::string& backend, int ranks) {
  testing::OnRanks(ranks,
                   [&](const World& world) {
                     const at::Tensor ones = at::ones(1000, world.device());
                     ASSERT_TRUE(ones.is_cuda());
                     ASSERT_OK(world.group().AllReduce(ones));
                     EXPECT_EQ(ones.sum().item<int>(), 1000 * ranks);
                     EXPECT_EQ((*world.group().backend(world.device()))->getBackendName(), backend);
                   },
                   {.device = c10::kCUDA});
}

TEST(CudaTest, ARankForEachGpuUsesNccl) {
  if (internal::CountGpusBeforeForking() == 0) GTEST_SKIP() << "there is no GPU";
  ExpectSumOver("nccl", internal::CountGpusBeforeForking());
}

TEST(CudaTest, MoreRanksThanGpusUseGloo) {
  if (internal::CountGpusBeforeForking() == 0) GTEST_SKIP() << "there is no GPU";
  ExpectSumOver("gloo", internal::CountGpusBeforeForking() + 1);
}

}  // namespace
}  // namespace baton::dist
