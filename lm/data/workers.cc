#include "baton/lm/data/workers.h"

#include <algorithm>

#include "baton/base/affinity.h"

namespace baton::lm::internal {

int AvailableCores() {
  return std::max(static_cast<int>(base::internal::AllowedCores().size()), 1);
}

Workers::Workers() {
  const std::vector<int> cores = base::internal::AllowedCores();
  for (int i = AvailableCores(); i > 0; --i) {
    threads_.emplace_back([this, cores] {
      base::internal::SetAffinity(0, cores);
      Work();
    });
  }
}

Workers::~Workers() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace baton::lm::internal
