#include "baton/kernels/internal/parallel.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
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

TEST(BalancedFor, VisitsEachItemOnce) {
  at::set_num_threads(3);
  for (const int64_t count : {0, 1, 2, 1000, 100'003}) {
    for (const int64_t cost : {1, 1000, 1 << 20}) {
      std::vector<std::atomic<int>> visits(count);
      BalancedFor(count, cost, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++visits[i];
      });
      EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), count) << "at a cost of " << cost;
    }
  }
}

// The items that `thread` gets while no other thread takes any.
std::vector<int64_t> TakeAll(WorkShares& shares, int64_t thread) {
  std::vector<int64_t> items;
  for (auto range = shares.Take(thread); range.size() > 0; range = shares.Take(thread)) {
    for (int64_t i = range.begin; i < range.end; ++i) items.push_back(i);
  }
  return items;
}

TEST(WorkShares, AThreadTakesItsShareAndThenHalvesOfAnother) {
  WorkShares shares(/*count=*/12, /*threads=*/2, /*step=*/4, /*setup=*/0);
  EXPECT_EQ(TakeAll(shares, 1), (std::vector<int64_t>{6, 7, 8, 9, 10, 11, 3, 4, 5, 1, 2, 0}));
  EXPECT_TRUE(TakeAll(shares, 0).empty());
}

TEST(WorkShares, RangesShrinkToTheStep) {
  WorkShares shares(/*count=*/64, /*threads=*/1, /*step=*/6, /*setup=*/0);
  std::vector<int64_t> sizes;
  for (auto range = shares.Take(0); range.size() > 0; range = shares.Take(0)) {
    sizes.push_back(range.size());
  }
  EXPECT_EQ(sizes, (std::vector<int64_t>{16, 12, 9, 6, 6, 6, 6, 3}));
}

TEST(WorkShares, AThiefLeavesWhatItsSetupWouldOutlast) {
  WorkShares shares(/*count=*/12, /*threads=*/2, /*step=*/4, /*setup=*/3);
  EXPECT_EQ(TakeAll(shares, 0), (std::vector<int64_t>{0, 1, 2, 3, 4, 5, 10, 11, 9}));
  EXPECT_EQ(TakeAll(shares, 1), (std::vector<int64_t>{6, 7, 8}));
}

}  // namespace
}  // namespace baton::kernels::internal
