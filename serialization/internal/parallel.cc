#include "baton/serialization/internal/parallel.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "baton/base/errors.h"

namespace baton::serialization::internal {

absl::Status ParallelFor(int64_t count, int threads, absl::FunctionRef<absl::Status(int64_t)> job) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  absl::Status first;
  const auto work = [&] {
    for (int64_t i = next++; i < count; i = next++) {
      const absl::Status status = base::Catching([&] { return job(i); });
      if (status.ok()) continue;
      next = count;
      const std::lock_guard lock(mutex);
      first.Update(status);
    }
  };
  std::vector<std::thread> workers;
  try {
    for (int64_t i = 1; i < std::min<int64_t>(threads, count); ++i) workers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
  for (std::thread& worker : workers) worker.join();
  return first;
}

}  // namespace baton::serialization::internal
