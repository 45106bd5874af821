#include "baton/base/trace.h"

#include <chrono>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/base/internal/device_timeline.h"

namespace baton::base {
namespace internal {
std::atomic<bool> tracing = false;
}  // namespace internal

namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

struct Event {
  std::string name;
  int thread;
  Clock::time_point begin;
  std::optional<Clock::time_point> end;
  // The event's marks on the device's timeline, if its thread has one.
  std::optional<int64_t> begin_mark;
  int64_t end_mark = 0;
};

struct Recording {
  std::vector<Event> events;
  std::unique_ptr<internal::DeviceTimeline> device;
  std::thread::id device_thread;
};

class Recorder {
 public:
  // Never destroyed, since other threads may still be in a scope at exit.
  static Recorder& Get() {
    static auto* const recorder = new Recorder;
    return *recorder;
  }

  int64_t Begin(std::string_view name) {
    const std::lock_guard lock(mutex_);
    thread_local const int thread = ++threads_;
    std::optional<int64_t> mark;
    if (now_.device_thread == std::this_thread::get_id()) mark = now_.device->Mark();
    now_.events.push_back({std::string(name), thread, Clock::now(), std::nullopt, mark});
    return first_ + std::ssize(now_.events) - 1;
  }

  void End(int64_t number) {
    const std::lock_guard lock(mutex_);
    if (number < first_) return;
    Event& event = now_.events[number - first_];
    event.end = Clock::now();
    if (event.begin_mark) event.end_mark = now_.device->Mark();
  }

  void Attach(const std::function<std::unique_ptr<internal::DeviceTimeline>()>& make) {
    const std::lock_guard lock(mutex_);
    if (now_.device != nullptr) return;
    now_.device = make();
    now_.device_thread = std::this_thread::get_id();
  }

  Recording Take() {
    const std::lock_guard lock(mutex_);
    first_ += std::ssize(now_.events);
    return std::exchange(now_, {});
  }

 private:
  std::mutex mutex_;
  Recording now_;
  int64_t first_ = 0;  // The number of the recording's first event.
  int threads_ = 0;
};

}  // namespace

void TraceScope::Begin(std::string_view name) { event_ = Recorder::Get().Begin(name); }

void TraceScope::End() { Recorder::Get().End(event_); }

void internal::TraceDevice(const std::function<std::unique_ptr<DeviceTimeline>()>& make) {
  if (IsTracing()) Recorder::Get().Attach(make);
}

void StartTracing() {
  Recorder::Get().Take();
  internal::tracing = true;
}

std::string StopTracing(int rank) {
  internal::tracing = false;
  nlohmann::json events = nlohmann::json::array();
  events.push_back({{"ph", "M"},
                    {"name", "process_name"},
                    {"pid", rank},
                    {"args", {{"name", absl::StrCat("rank ", rank)}}}});
  // Perfetto takes thread numbers as the system's, which no two processes share.
  constexpr int64_t kThreadsPerRank = 10'000;
  const int64_t device_track = (rank + 1) * kThreadsPerRank;
  const auto add = [&](const std::string& name, int64_t track, Clock::time_point begin,
                       Clock::time_point end) {
    events.push_back({{"ph", "X"},
                      {"name", name},
                      {"pid", rank},
                      {"tid", track},
                      {"ts", Microseconds(begin.time_since_epoch()).count()},
                      {"dur", Microseconds(end - begin).count()}});
  };
  const Recording recording = Recorder::Get().Take();
  if (recording.device != nullptr) {
    events.push_back({{"ph", "M"},
                      {"name", "thread_name"},
                      {"pid", rank},
                      {"tid", device_track},
                      {"args", {{"name", "device"}}}});
  }
  for (const Event& event : recording.events) {
    if (!event.end) continue;
    add(event.name, device_track + event.thread, event.begin, *event.end);
    if (!event.begin_mark) continue;
    const auto begin = recording.device->TimeOf(*event.begin_mark);
    const auto end = recording.device->TimeOf(event.end_mark);
    if (begin && end) add(event.name, device_track, *begin, *end);
  }
  return events.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

absl::Status WriteTrace(const std::filesystem::path& path, absl::Span<const std::string> per_rank) {
  std::string trace = R"({"displayTimeUnit":"ms","traceEvents":[)";
  std::string_view separator;
  for (size_t rank = 0; rank < per_rank.size(); ++rank) {
    const std::string_view events = per_rank[rank];
    if (events.empty()) continue;
    if (!events.starts_with("[{") || !events.ends_with("}]") || !nlohmann::json::accept(events)) {
      return absl::InvalidArgumentError(
          absl::StrCat(path.string(), ": the events of rank ", rank, " are not from StopTracing"));
    }
    absl::StrAppend(&trace, std::exchange(separator, ",\n"), events.substr(1, events.size() - 2));
  }
  trace += "]}\n";
  return WriteFile(path, trace);
}

}  // namespace baton::base
