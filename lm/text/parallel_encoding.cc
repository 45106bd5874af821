#include "baton/lm/text/parallel_encoding.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "baton/base/affinity.h"
#include "baton/base/errors.h"

namespace baton::lm::internal {
namespace {

struct Part {
  size_t end = 0;
  bool done = false;
  absl::Status status;
  std::vector<int32_t> ids;
};

// The parts that have been claimed and not yet handed over. There are at most `window` of them, so
// a slow sink holds the workers back.
class PartQueue {
 public:
  PartQueue(const Encoder& encoder, std::string_view text, size_t part_size, size_t window)
      : encoder_(encoder), text_(text), part_size_(part_size), window_(window) {}

  // Encodes parts until none is left to claim.
  void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_room_.wait(lock, [&] { return AllClaimed() || parts_.size() < window_; });
      if (AllClaimed()) break;
      EncodeNext(lock);
    }
    has_room_.notify_all();
  }

  // Returns the next part in order, or nothing at the end. The calling thread encodes parts too
  // while it waits.
  std::optional<Part> Take() {
    std::unique_lock lock(mutex_);
    while (parts_.empty() || !parts_.front().done) {
      if (!AllClaimed() && parts_.size() < window_) {
        EncodeNext(lock);
      } else if (parts_.empty()) {
        return std::nullopt;
      } else {
        part_done_.wait(lock);
      }
    }
    Part part = std::move(parts_.front());
    parts_.pop_front();
    has_room_.notify_one();
    return part;
  }

  void Stop() {
    const std::scoped_lock lock(mutex_);
    next_.at = text_.size();
    has_room_.notify_all();
  }

 private:
  bool AllClaimed() const { return next_.at == text_.size(); }

  void EncodeNext(std::unique_lock<std::mutex>& lock) {
    const Cut start = std::exchange(next_, encoder_.FindCut(text_, next_.at + part_size_));
    Part& part = parts_.emplace_back();
    part.end = next_.at;
    lock.unlock();
    part.status =
        base::Catching([&] { return encoder_.Encode(text_, start, part.end, part.ids, nullptr); });
    lock.lock();
    part.done = true;
    part_done_.notify_one();
  }

  const Encoder& encoder_;
  const std::string_view text_;
  const size_t part_size_, window_;

  std::mutex mutex_;
  std::condition_variable has_room_, part_done_;
  Cut next_;
  std::deque<Part> parts_;
};

}  // namespace

absl::Status EncodeInParts(
    const Encoder& encoder, std::string_view text, size_t part_size, int threads,
    absl::FunctionRef<absl::Status(std::span<const int32_t> ids, size_t bytes_done)> sink) {
  const size_t count = std::min<size_t>(std::max(threads, 1), text.size() / part_size + 1);
  PartQueue queue(encoder, text, part_size, /*window=*/4 * count);
  const std::vector<int> cores = base::internal::AllowedCores();
  std::vector<std::jthread> workers;
  const absl::Cleanup stop = [&] { queue.Stop(); };
  for (size_t i = 1; i < count; ++i) {
    workers.emplace_back([&] {
      base::internal::SetAffinity(0, cores);
      queue.Work();
    });
  }
  while (const std::optional<Part> part = queue.Take()) {
    ABSL_RETURN_IF_ERROR(part->status);
    ABSL_RETURN_IF_ERROR(sink(part->ids, part->end));
  }
  return absl::OkStatus();
}

}  // namespace baton::lm::internal
