#include "baton/kernels/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(Arena, SplitsAndCoalesces) {
  Arena arena;
  void* whole = arena.Allocate(12 * kMiB);
  ASSERT_TRUE(arena.Free(whole));
  void* parts[] = {arena.Allocate(3 * kMiB), arena.Allocate(5 * kMiB), arena.Allocate(4 * kMiB)};
  for (const int i : {0, 2, 1}) ASSERT_TRUE(arena.Free(parts[i]));
  EXPECT_EQ(arena.Allocate(12 * kMiB), whole);
  EXPECT_EQ(arena.fresh_bytes(), 12 * kMiB);
  EXPECT_FALSE(arena.Free(&arena));
}

TEST(Arena, TakesTheBestFit) {
  Arena arena;
  void* large = arena.Allocate(8 * kMiB);
  arena.Allocate(1);
  void* small = arena.Allocate(2 * kMiB);
  arena.Allocate(1);
  arena.Free(large);
  arena.Free(small);
  EXPECT_EQ(arena.Allocate(kMiB), small);
}

TEST(Arena, TrimmedPagesLeaveMemory) {
  Arena arena;
  void* block = arena.Allocate(4 * kMiB);
  std::memset(block, 1, 4 * kMiB);
  const auto resident = [&] {
    std::vector<unsigned char> pages(1024);
    EXPECT_EQ(mincore(block, 4 * kMiB, pages.data()), 0);
    return std::ranges::any_of(pages, [](unsigned char page) { return (page & 1) != 0; });
  };
  arena.Free(block);
  EXPECT_TRUE(resident());
  arena.Trim(0);
  EXPECT_FALSE(resident());
}

TEST(Arena, BlocksKeepTheirContentsAmidFreeingAndTrimming) {
  Arena arena;
  std::mt19937 random(1);
  std::vector<std::pair<char*, size_t>> blocks(24);
  for (int i = 0; i < 1000; ++i) {
    const auto slot = static_cast<char>(random() % blocks.size());
    auto& [data, size] = blocks[slot];
    if (data != nullptr) {
      ASSERT_EQ(std::count(data, data + size, slot + 1), static_cast<int64_t>(size));
      ASSERT_TRUE(arena.Free(data));
    }
    if (i % 7 == 0) arena.Trim(0);
    size = 1 + random() % (size_t{4096} << random() % 11);
    data = static_cast<char*>(arena.Allocate(size));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(data) % 512, 0u);
    std::memset(data, slot + 1, size);
  }
  for (const auto& block : blocks) arena.Free(block.first);
  EXPECT_EQ(arena.live_bytes(), 0);
  EXPECT_EQ(arena.idle_bytes(), arena.resident_bytes());
}

TEST(Arena, GrowsPastOneRegion) {
  Arena arena;
  for (int i = 0; i < 3; ++i) {
    auto* block = static_cast<char*>(arena.Allocate(1500 * kMiB));
    ASSERT_NE(block, nullptr);
    block[1500 * kMiB - 1] = 1;
  }
  EXPECT_EQ(arena.live_bytes(), 4500 * kMiB);
}

}  // namespace
}  // namespace baton::kernels::internal
