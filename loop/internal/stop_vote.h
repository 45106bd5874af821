// Lets all ranks agree on whether a signal has asked any of them to stop.
#ifndef BATON_LOOP_INTERNAL_STOP_VOTE_H_
#define BATON_LOOP_INTERNAL_STOP_VOTE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "baton/loop/reduce.h"
#include "baton/loop/signals.h"

namespace baton::loop::internal {

// What this rank adds to a sum over all ranks. The sum stays below `kAboveStopVotes`, so multiples
// of that can carry other votes.
double StopVote(const StopSignals& signals);
inline constexpr double kAboveStopVotes = 0x1p48;

// From that sum: SIGINT if any rank had it, or else SIGTERM if any had that, or else 0.
int VotedSignal(double votes);

// A vote with a collective of its own. OK to go on, or `base::StoppedBySignal` on every rank.
absl::Status VoteToStop(const StopSignals& signals, const Reduce& reduce, int64_t step);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_INTERNAL_STOP_VOTE_H_
