#include "baton/base/trace.h"

#include <chrono>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "baton/base/files.h"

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
    events_.push_back({std::string(name), thread, Clock::now(), std::nullopt});
    return first_ + std::ssize(events_) - 1;
  }

  void End(int64_t event) {
    const std::lock_guard lock(mutex_);
    if (event >= first_) events_[event - first_].end = Clock::now();
  }

  std::vector<Event> Take() {
    const std::lock_guard lock(mutex_);
    first_ += std::ssize(events_);
    return std::exchange(events_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Event> events_;
  int64_t first_ = 0;  // The number of `events_[0]`.
  int threads_ = 0;
};

}  // namespace

void TraceScope::Begin(std::string_view name) { event_ = Recorder::Get().Begin(name); }

void TraceScope::End() { Recorder::Get().End(event_); }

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
  for (const Event& event : Recorder::Get().Take()) {
    if (!event.end) continue;
    // Perfetto takes thread numbers as the system's, which no two processes share.
    constexpr int64_t kThreadsPerRank = 10'000;
    events.push_back({{"ph", "X"},
                      {"name", event.name},
                      {"pid", rank},
                      {"tid", (rank + 1) * kThreadsPerRank + event.thread},
                      {"ts", Microseconds(event.begin.time_since_epoch()).count()},
                      {"dur", Microseconds(*event.end - event.begin).count()}});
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
