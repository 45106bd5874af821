#include "baton/loop/internal/stop_vote.h"

#include <array>
#include <csignal>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"

namespace baton::loop::internal {
namespace {

constexpr double kInterruptVote = 0x1p24;

}  // namespace

double StopVote(const StopSignals& signals) {
  const int own = signals.requested();
  return own == SIGINT ? kInterruptVote : own != 0;
}

int VotedSignal(double votes) {
  if (votes == 0) return 0;
  return votes >= kInterruptVote ? SIGINT : SIGTERM;
}

absl::Status VoteToStop(const StopSignals& signals, const Reduce& reduce, int64_t step) {
  const int own = signals.requested();
  std::array<double, 2> counts = {own == SIGINT ? 1.0 : 0.0, own == SIGTERM ? 1.0 : 0.0};
  ABSL_RETURN_IF_ERROR(SumOverRanks(reduce, absl::MakeSpan(counts)));
  const double votes = counts[0] * kInterruptVote + counts[1];
  if (votes == 0) return absl::OkStatus();
  return base::StoppedBySignal(VotedSignal(votes),
                               absl::StrCat("stopped by a signal after step ", step));
}

}  // namespace baton::loop::internal
