#include "baton/kernels/allocator.h"

#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/Exception.h>
#include <pthread.h>

#include <algorithm>
#include <cstddef>
#include <mutex>

#include "baton/kernels/arena.h"

namespace baton::kernels {
namespace {

constexpr size_t kSmallestCached = 64 << 10;
constexpr double kFreeOverhead = 32 << 20;
constexpr double kLeastOverhead = 8 << 20;

class CachingAllocator final : public c10::Allocator {
 public:
  // Never destroyed, because tensors in static storage may outlive it.
  static CachingAllocator& Get() {
    static auto* const allocator = new CachingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes < kSmallestCached ? c10::alloc_cpu(bytes) : AllocateLarge(bytes);
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, &Delete, c10::Device(c10::DeviceType::CPU)};
  }

  // oneDNN frees through this, so one deleter has to serve blocks of both kinds.
  c10::DeleterFnPtr raw_deleter() const override { return &Delete; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  void Configure(const AllocatorOptions& options) {
    const std::lock_guard lock(mutex_);
    options_ = options;
    arena_.Trim(options_.max_cached_bytes);
  }

  void Release() {
    const std::lock_guard lock(mutex_);
    arena_.Trim(0);
  }

  AllocatorStats Stats() {
    const std::lock_guard lock(mutex_);
    return {.live_bytes = arena_.live_bytes(),
            .peak_live_bytes = peak_live_,
            .resident_bytes = arena_.resident_bytes(),
            .peak_resident_bytes = peak_resident_,
            .cached_bytes = arena_.idle_bytes(),
            .fresh_bytes = arena_.fresh_bytes()};
  }

  std::pair<int64_t, int64_t> TakeLiveAndPeak() {
    const std::lock_guard lock(mutex_);
    return {arena_.live_bytes(), std::exchange(recent_peak_, arena_.live_bytes())};
  }

 private:
  CachingAllocator() {
    // A forked child must not inherit the lock from a thread that it does not have.
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  static void Delete(void* data) {
    if (data == nullptr) return;
    c10::profiledCPUMemoryReporter().Delete(data);
    if (!Get().FreeLarge(data)) c10::free_cpu(data);
  }

  void* AllocateLarge(size_t bytes) {
    const std::lock_guard lock(mutex_);
    void* data = arena_.Allocate(bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, data != nullptr, "out of memory: cannot allocate ", bytes,
                     " bytes, with ", arena_.live_bytes(), " in use by tensors");
    peak_live_ = std::max(peak_live_, arena_.live_bytes());
    recent_peak_ = std::max(recent_peak_, arena_.live_bytes());
    // The caller has not touched the new pages yet, so trimming now keeps the true peak down.
    const double allowed =
        static_cast<double>(peak_live_) * (1 + std::max(0.0, options_.max_overhead)) +
        (options_.max_overhead > 0 ? kFreeOverhead : kLeastOverhead);
    if (const double excess = static_cast<double>(arena_.resident_bytes()) - allowed; excess > 0) {
      arena_.Trim(arena_.idle_bytes() - static_cast<int64_t>(excess));
    }
    peak_resident_ = std::max(peak_resident_, arena_.resident_bytes());
    return data;
  }

  bool FreeLarge(void* data) {
    const std::lock_guard lock(mutex_);
    if (!arena_.Free(data)) return false;
    arena_.Trim(options_.max_cached_bytes);
    return true;
  }

  std::mutex mutex_;
  AllocatorOptions options_;
  internal::Arena arena_;
  int64_t peak_live_ = 0;
  int64_t peak_resident_ = 0;
  int64_t recent_peak_ = 0;  // Since `TakeLiveAndPeak`.
};

}  // namespace

void UseCachingAllocator(const AllocatorOptions& options) {
  CachingAllocator::Get().Configure(options);
  static std::once_flag installed;
  std::call_once(installed, [] { c10::SetCPUAllocator(&CachingAllocator::Get(), /*priority=*/1); });
}

AllocatorStats GetAllocatorStats() { return CachingAllocator::Get().Stats(); }

std::pair<int64_t, int64_t> internal::TakeLiveAndPeak() {
  return CachingAllocator::Get().TakeLiveAndPeak();
}

void ReleaseCachedMemory() { CachingAllocator::Get().Release(); }

}  // namespace baton::kernels
