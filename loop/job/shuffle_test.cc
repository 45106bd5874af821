#include "baton/loop/job/shuffle.h"

#include <set>
#include <vector>

#include "baton/base/testing/testing.h"

namespace baton::loop {
namespace {

TEST(ShuffledTest, EachPassIsANewPermutation) {
  for (const int64_t size : {1, 2, 3, 16, 17, 1000}) {
    std::set<std::vector<int64_t>> orders;
    for (int64_t pass = 0; pass < 4; ++pass) {
      std::vector<int64_t> order(size);
      for (int64_t i = 0; i < size; ++i) order[i] = Shuffled(pass * size + i, size, 9);
      const std::set<int64_t> items(order.begin(), order.end());
      EXPECT_EQ(items.size(), size);
      EXPECT_EQ(*items.rbegin(), size - 1);
      orders.insert(order);
    }
    EXPECT_TRUE(size < 16 || orders.size() == 4);
  }
}

TEST(ShuffledTest, AnItemLandsAnywhereAlike) {
  std::vector<int> counts(10);
  for (uint64_t seed = 0; seed < 10'000; ++seed) ++counts[Shuffled(3, 10, seed)];
  for (const int count : counts) EXPECT_NEAR(count, 1000, 120);
}

}  // namespace
}  // namespace baton::loop
