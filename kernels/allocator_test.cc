#include "baton/kernels/allocator.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <c10/core/CPUAllocator.h>
#include <sys/resource.h>

#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

constexpr int64_t kMiB = 1 << 20;

at::Tensor Untouched(int64_t bytes) { return at::empty({bytes}, at::kByte); }

int64_t PageFaults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

TEST(Allocator, ServesNewTensorsAndLeavesOldOnes) {
  at::Tensor old = at::ones({kMiB});
  UseCachingAllocator();
  const int64_t before = GetAllocatorStats().live_bytes;
  at::Tensor twice = old + old;
  EXPECT_EQ(GetAllocatorStats().live_bytes - before, 4 * kMiB);
  EXPECT_EQ(twice.sum().item<float>(), 2 * kMiB);
  EXPECT_EQ(Untouched(0).numel(), 0);
  twice.reset();
  c10::Allocator* allocator = c10::GetCPUAllocator();
  for (const size_t bytes : {100, 1 << 20})
    allocator->raw_deallocate(allocator->raw_allocate(bytes));
  EXPECT_EQ(GetAllocatorStats().live_bytes, before);
}

TEST(Allocator, ASteadyStepTouchesNoFreshPages) {
  UseCachingAllocator();
  const at::Tensor weight = at::ones({10 * kMiB}).requires_grad_();
  const auto step = [&] { (weight * 2).relu().narrow(0, 0, 3 * kMiB).square().sum().backward(); };
  for (int i = 0; i < 3; ++i) step();
  const int64_t fresh = GetAllocatorStats().fresh_bytes;
  const int64_t faults = PageFaults();
  for (int i = 0; i < 3; ++i) step();
  EXPECT_EQ(GetAllocatorStats().fresh_bytes, fresh);
  EXPECT_LT(PageFaults() - faults, 1000);  // One fresh tensor has 10,240 small pages.
}

TEST(Allocator, StaysNearThePeakOfLiveBytes) {
  UseCachingAllocator();
  // The worst case for reuse: no block fits a gap, and survivors keep the gaps apart.
  std::vector<at::Tensor> survivors;
  for (int64_t size = 100 * kMiB; size < 130 * kMiB; size += kMiB) {
    const at::Tensor passing = Untouched(size);
    survivors.push_back(Untouched(size + kMiB / 2));
    if (survivors.size() > 2) survivors[survivors.size() - 3] = Untouched(kMiB);
  }
  const AllocatorStats stats = GetAllocatorStats();
  EXPECT_LE(stats.peak_resident_bytes, stats.peak_live_bytes * 5 / 4 + 32 * kMiB);
}

TEST(Allocator, BoundsAndReleasesItsCache) {
  UseCachingAllocator({.max_cached_bytes = 8 * kMiB});
  Untouched(64 * kMiB);
  EXPECT_EQ(GetAllocatorStats().cached_bytes, 8 * kMiB);
  ReleaseCachedMemory();
  EXPECT_EQ(GetAllocatorStats().resident_bytes, 0);
}

TEST(Allocator, ThrowsWhenOutOfMemory) {
  UseCachingAllocator();
  EXPECT_THROW(Untouched(int64_t{1} << 60), c10::OutOfMemoryError);
  EXPECT_EQ(Untouched(kMiB).numel(), kMiB);
}

TEST(Allocator, IsThreadSafe) {
  UseCachingAllocator({.max_cached_bytes = 0});
  std::vector<std::jthread> threads;
  for (int id = 1; id <= 4; ++id) {
    threads.emplace_back([id] {
      for (int64_t size = 1000; size < 32'000; size += 100) {
        EXPECT_EQ(at::full({size}, id, at::kLong).sum().item<int64_t>(), size * id);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(GetAllocatorStats().live_bytes, 0);
}

}  // namespace
}  // namespace baton::kernels
