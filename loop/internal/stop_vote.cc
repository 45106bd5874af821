#include "baton/loop/internal/stop_vote.h"

#include <array>
#include <csignal>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"

namespace baton::loop::internal {

absl::Status VoteToStop(const StopSignals& signals, const Reduce& reduce, int64_t step) {
  const int own = signals.requested();
  std::array<double, 2> votes = {own == SIGINT ? 1.0 : 0.0, own == SIGTERM ? 1.0 : 0.0};
  ABSL_RETURN_IF_ERROR(SumOverRanks(reduce, absl::MakeSpan(votes)));
  if (votes[0] + votes[1] == 0) return absl::OkStatus();
  return base::StoppedBySignal(votes[0] > 0 ? SIGINT : SIGTERM,
                               absl::StrCat("stopped by a signal after step ", step));
}

}  // namespace baton::loop::internal
