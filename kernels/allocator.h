// A CPU allocator for LibTorch that keeps the memory of large tensors for reuse. The standard one
// hands it back to the system, so that every training step pays again for faulting it in.
//
//   int main() {
//     kernels::UseCachingAllocator();
//     ...
//   }
//
// Every function here is thread-safe.
#ifndef BATON_KERNELS_ALLOCATOR_H_
#define BATON_KERNELS_ALLOCATOR_H_

#include <cstdint>
#include <utility>

namespace baton::kernels {

struct AllocatorOptions {
  // The most memory to keep while no tensor uses it. Default: 8 GiB.
  int64_t max_cached_bytes = int64_t{8} << 30;
  // Cached memory is given up to keep resident bytes within `1 + max_overhead` times the peak of
  // live bytes, plus 32 MiB. At 0 the margin is only 8 MiB. Default: 0.25.
  double max_overhead = 0.25;
};

// The allocator's statistics. They count only tensors of 64 KiB or more. Smaller ones come from
// malloc, which reuses them well.
struct AllocatorStats {
  // The bytes that tensors use now, and the most that they have used.
  int64_t live_bytes = 0;
  int64_t peak_live_bytes = 0;
  // The 2 MiB pages that were handed out and not yet returned to the system.
  int64_t resident_bytes = 0;
  int64_t peak_resident_bytes = 0;
  // The resident pages that no tensor uses.
  int64_t cached_bytes = 0;
  // All pages ever taken from the system. It stops growing once training is steady.
  int64_t fresh_bytes = 0;
};

// Makes the caching allocator serve the process's CPU tensors from now on; those that exist already
// stay valid. Make the first call before other threads allocate tensors, because LibTorch does not
// lock its choice of allocator. A later call changes the options. An allocation of 64 KiB or more
// that the system refuses throws `c10::OutOfMemoryError`.
void UseCachingAllocator(const AllocatorOptions& options = {});

// Returns the present statistics, which are all zeros until `UseCachingAllocator` is called.
AllocatorStats GetAllocatorStats();

// Returns the cached pages to the system.
void ReleaseCachedMemory();

namespace internal {

// Returns the live bytes, and their peak since the previous call.
std::pair<int64_t, int64_t> TakeLiveAndPeak();

}  // namespace internal
}  // namespace baton::kernels

#endif  // BATON_KERNELS_ALLOCATOR_H_
