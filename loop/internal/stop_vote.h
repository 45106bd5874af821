// Lets all ranks agree on whether a signal has asked any of them to stop.
//
// A signal may reach only some ranks, or reach them during different steps, and a rank that stopped
// alone would leave the others waiting in a collective. So no rank acts on its own signal. At a
// point that all ranks pass, each casts a vote, the votes are summed, and all act on the same sum.
// A vote is 0 for no signal, 1 for SIGTERM and 2^24 for SIGINT, so one double holds both counts
// exactly and tells which signal to report. `Loop` and `Trainer` vote in a collective of their own,
// with `VoteToStop`. A `Job` adds `StopVote` to the all-reduce that ends every step, which needs no
// extra collective, and puts its votes about saving into the higher bits.
#ifndef BATON_LOOP_INTERNAL_STOP_VOTE_H_
#define BATON_LOOP_INTERNAL_STOP_VOTE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "baton/loop/reduce.h"
#include "baton/loop/signals.h"

namespace baton::loop::internal {

// Returns this rank's vote, to be summed over all ranks. The sum stays below `kAboveStopVotes`, so
// multiples of that constant can carry other votes.
double StopVote(const StopSignals& signals);
inline constexpr double kAboveStopVotes = 0x1p48;

// Decodes the sum of the votes: SIGINT if any rank received it, or else SIGTERM if any rank
// received that, or else 0.
int VotedSignal(double votes);

// Holds a vote in a collective of its own, so every rank must call it. Returns OK to go on,
// `base::StoppedBySignal` on every rank to stop, or the error of `reduce`.
absl::Status VoteToStop(const StopSignals& signals, const Reduce& reduce, int64_t step);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_INTERNAL_STOP_VOTE_H_
