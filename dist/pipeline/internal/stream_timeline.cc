#include "baton/dist/pipeline/internal/stream_timeline.h"

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <deque>
#include <memory>

#include "baton/base/errors.h"
#include "baton/base/internal/device_timeline.h"

namespace baton::dist::internal {
namespace {

using Clock = std::chrono::steady_clock;

// A device tells only the time between two events. So the host waits for a first event, reads its
// own clock, and counts from there.
class StreamTimeline final : public base::internal::DeviceTimeline {
 public:
  explicit StreamTimeline(c10::Device device)
      : stream_(c10::impl::VirtualGuardImpl(device.type()).getStream(device)) {
    events_[Mark()].synchronize();
    origin_ = Clock::now();
  }

  int64_t Mark() override {
    // The default flag would leave timing off.
    c10::Event& event =
        events_.emplace_back(stream_.device_type(), c10::EventFlag::BACKEND_DEFAULT);
    base::Catching([&] { event.record(stream_); }).IgnoreError();
    return std::ssize(events_) - 1;
  }

  std::optional<Clock::time_point> TimeOf(int64_t mark) override {
    std::optional<Clock::time_point> time;
    base::Catching([&] {
      events_[mark].synchronize();
      const std::chrono::duration<double, std::milli> since(events_[0].elapsedTime(events_[mark]));
      time = origin_ + std::chrono::duration_cast<Clock::duration>(since);
    }).IgnoreError();
    return time;
  }

 private:
  const c10::Stream stream_;
  std::deque<c10::Event> events_;
  Clock::time_point origin_;
};

}  // namespace

void TraceStream(c10::Device device) {
  if (device.is_cpu()) return;
  base::internal::TraceDevice([&] { return std::make_unique<StreamTimeline>(device); });
}

}  // namespace baton::dist::internal
