// Lets all ranks agree on whether a signal has asked any of them to stop.
#ifndef BATON_LOOP_INTERNAL_STOP_VOTE_H_
#define BATON_LOOP_INTERNAL_STOP_VOTE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "baton/loop/reduce.h"
#include "baton/loop/signals.h"

namespace baton::loop::internal {

// OK to go on, or `base::StoppedBySignal` on every rank.
absl::Status VoteToStop(const StopSignals& signals, const Reduce& reduce, int64_t step);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_INTERNAL_STOP_VOTE_H_
