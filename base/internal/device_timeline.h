// Adds a device's times to a trace. A host only queues a GPU's work, so a `TraceScope` by itself
// shows when work was launched, and not when it ran.
#ifndef BATON_BASE_INTERNAL_DEVICE_TIMELINE_H_
#define BATON_BASE_INTERNAL_DEVICE_TIMELINE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

namespace baton::base::internal {

// A device's clock, read through marks in its queue of work. Neither method throws.
class DeviceTimeline {
 public:
  virtual ~DeviceTimeline() = default;

  // Queues a mark behind the work launched so far, without waiting, and returns its number.
  virtual int64_t Mark() = 0;

  // Waits for the device to reach `mark`, and says when it did. Empty if the device has failed.
  virtual std::optional<std::chrono::steady_clock::time_point> TimeOf(int64_t mark) = 0;
};

// Until `StopTracing`, each new scope of the calling thread also appears on a track named "device",
// with the times of the timeline that `make` returns. Does nothing while tracing is off, or if the
// trace has a timeline already.
void TraceDevice(const std::function<std::unique_ptr<DeviceTimeline>()>& make);

}  // namespace baton::base::internal

#endif  // BATON_BASE_INTERNAL_DEVICE_TIMELINE_H_
