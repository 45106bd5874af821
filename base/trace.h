// Timing blocks of code, for one Perfetto trace of all ranks (open it at ui.perfetto.dev).
//
//   base::StartTracing();
//   {
//     const base::TraceScope step("step");
//     const base::TraceScope forward([&] { return absl::StrCat("F", microbatch); });
//   }
//   const std::string events = base::StopTracing(rank);  // Gather these, then on one rank:
//   return base::WriteTrace("trace.json", all_events);
#ifndef BATON_BASE_TRACE_H_
#define BATON_BASE_TRACE_H_

#include <atomic>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <source_location>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace baton::base {
namespace internal {
extern std::atomic<bool> tracing;
}  // namespace internal

// Whether a trace is being recorded, as it is from `StartTracing` until `StopTracing`.
inline bool IsTracing() { return internal::tracing.load(std::memory_order_relaxed); }

// Records the scopes of every thread from now on, and forgets any earlier ones.
void StartTracing();

// Stops recording, and returns the scopes that began and ended since `StartTracing`, labelled with
// `rank`, for `WriteTrace`. Their times are on a clock that the processes of a machine share.
std::string StopTracing(int rank);

// Merges results of `StopTracing` into one file. An empty string stands for no events. Returns
// InvalidArgument for any other string that is not from `StopTracing`, or the error of writing.
absl::Status WriteTrace(const std::filesystem::path& path, absl::Span<const std::string> per_rank);

// Records the time from its construction to its destruction. While tracing is off, it costs only
// the read of a flag.
class TraceScope {
 public:
  // Names the scope after the calling function.
  explicit TraceScope(std::source_location caller = std::source_location::current()) {
    if (IsTracing()) Begin(caller.function_name());
  }
  explicit TraceScope(std::string_view name) {
    if (IsTracing()) Begin(name);
  }
  // `make_name` is called only while tracing.
  template <std::invocable MakeName>
  explicit TraceScope(MakeName&& make_name) {
    if (IsTracing()) Begin(make_name());
  }
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope() {
    if (event_ >= 0) End();
  }

 private:
  void Begin(std::string_view name);
  void End();

  int64_t event_ = -1;  // The event's number, over all traces of the process; -1 for none.
};

}  // namespace baton::base

#endif  // BATON_BASE_TRACE_H_
