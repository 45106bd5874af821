#include "baton/loop/job/internal/logbook.h"

#include "absl/status/status_macros.h"
#include "baton/base/trace.h"

namespace baton::loop::internal {
namespace {

constexpr int kTracedSteps = 10;

}  // namespace

absl::Status Logbook::Open(int64_t step, const JobOptions& options) {
  if (world_.rank() == 0) {
    ABSL_ASSIGN_OR_RETURN(auto opened, Reporter::Open(folder_, step, world_.size(), options));
    reporter_.emplace(std::move(opened));
  }
  if (options.trace) {
    base::StartTracing();
    last_traced_ = step + kTracedSteps;
  }
  return absl::OkStatus();
}

absl::Status Logbook::WriteLine(int64_t step) {
  const Metrics line = std::exchange(unwritten_, {});
  return reporter_ && !line.empty() ? reporter_->Add(step, line) : absl::OkStatus();
}

absl::Status Logbook::EndStep(int64_t step) {
  ABSL_RETURN_IF_ERROR(WriteLine(step));
  return step >= last_traced_ ? EndTrace() : absl::OkStatus();
}

absl::Status Logbook::EndRun(int64_t step) {
  ABSL_RETURN_IF_ERROR(WriteLine(step));
  ABSL_RETURN_IF_ERROR(EndTrace());
  if (reporter_) reporter_->EndProgress();
  return absl::OkStatus();
}

absl::Status Logbook::EndTrace() {
  if (std::exchange(last_traced_, 0) == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const auto ranks, world_.AllGatherBytes(base::StopTracing(world_.rank())));
  return world_.rank() == 0 ? base::WriteTrace(folder_ / "trace.json", ranks) : absl::OkStatus();
}

}  // namespace baton::loop::internal
