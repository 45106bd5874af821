#include "baton/kernels/internal/parallel.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <set>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

size_t ThreadsUsed(int64_t count, int64_t cost) {
  std::vector<int> visits(count);
  std::vector<std::thread::id> visitors(count);
  ParallelFor(count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      ++visits[i];
      visitors[i] = std::this_thread::get_id();
    }
  });
  EXPECT_EQ(std::ranges::count(visits, 1), count);
  return std::set(visitors.begin(), visitors.end()).size();
}

TEST(ParallelFor, CoversTheRangeOnAsManyThreadsAsPay) {
  at::set_num_threads(3);
  EXPECT_EQ(ThreadsUsed(101, 1 << 20), 3U);
  EXPECT_EQ(ThreadsUsed(2, 1 << 20), 2U);
  EXPECT_EQ(ThreadsUsed(101, 1), 1U);
  EXPECT_EQ(ThreadsUsed(0, 1 << 20), 0U);
}

}  // namespace
}  // namespace baton::kernels::internal
