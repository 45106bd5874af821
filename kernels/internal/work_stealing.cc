#include "baton/kernels/internal/work_stealing.h"

#include <algorithm>

namespace baton::kernels::internal {
namespace {

// The shares guard no other memory: the end of the parallel loop publishes the results.
constexpr std::memory_order kRelaxed = std::memory_order_relaxed;

WorkShares::Range Between(int64_t begin, int64_t end) {
  return {static_cast<uint32_t>(begin), static_cast<uint32_t>(end)};
}

}  // namespace

WorkShares::WorkShares(int64_t count, int64_t threads, int64_t step, int64_t setup)
    : shares_(threads), step_(step), setup_(setup) {
  for (int64_t i = 0; i < threads; ++i) {
    shares_[i].left.store(Between(count * i / threads, count * (i + 1) / threads), kRelaxed);
  }
}

WorkShares::Range WorkShares::Take(int64_t thread) {
  std::atomic<Range>& share = shares_[thread].left;
  do {
    for (Range left = share.load(kRelaxed); left.size() > 0;) {
      const int64_t cut = left.begin + std::min(std::max(step_, left.size() / 4), left.size());
      if (share.compare_exchange_weak(left, Between(cut, left.end), kRelaxed)) {
        return Between(left.begin, cut);
      }
    }
  } while (Steal(thread));
  return {};
}

bool WorkShares::Steal(int64_t thief) {
  while (true) {
    Share* victim = nullptr;
    Range largest = {};
    for (Share& share : shares_) {
      if (const Range left = share.left.load(kRelaxed); left.size() > largest.size()) {
        largest = left;
        victim = &share;
      }
    }
    // Rounded up, because the victim is still busy with the items that it took last.
    const int64_t stolen = (largest.size() - setup_ + 1) / 2;
    if (stolen <= 0) return false;
    const int64_t cut = largest.end - stolen;
    if (victim->left.compare_exchange_weak(largest, Between(largest.begin, cut), kRelaxed)) {
      shares_[thief].left.store(Between(cut, largest.end), kRelaxed);
      return true;
    }
  }
}

}  // namespace baton::kernels::internal
