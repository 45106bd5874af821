// Shares the items of a loop among threads that run at different speeds, as they do beside a busy
// hyperthread, or on a processor with two kinds of core.
//
// Each thread starts with an equal, contiguous share, which it takes from the front, so it reads
// memory in order. A thread that runs out steals the back half of the largest share that is left.
// Which thread gets an item depends on timing, so an item's result must not depend on that.
#ifndef BATON_KERNELS_INTERNAL_WORK_STEALING_H_
#define BATON_KERNELS_INTERNAL_WORK_STEALING_H_

#include <atomic>
#include <cstdint>

#include "absl/container/fixed_array.h"

namespace baton::kernels::internal {

class WorkShares {
 public:
  // The items [begin, end).
  struct alignas(uint64_t) Range {
    int64_t size() const { return end - begin; }

    uint32_t begin, end;
  };

  // Shares out [0, count), with a count below 2^32. A thread takes a quarter of what is left of its
  // share at a time, or `step` items if that is more, as in guided scheduling. `setup` is the time,
  // in items, that a thief needs to start in a new place. It steals that much less.
  WorkShares(int64_t count, int64_t threads, int64_t step, int64_t setup);

  // Returns the next items for `thread`, or an empty range once that thread should stop. Every item
  // has been returned once when all threads have stopped. The threads need not run at once.
  Range Take(int64_t thread);

 private:
  bool Steal(int64_t thief);

  // Each share has a cache line to itself.
  struct alignas(64) Share {
    std::atomic<Range> left;
  };

  absl::FixedArray<Share, /*inline*/ 16> shares_;
  int64_t step_, setup_;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_WORK_STEALING_H_
