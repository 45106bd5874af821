// Checking that a schedule can run.
//
//   Validate(schedule);  // "deadlock: rank 0 waits at 0B0 for 1B0; rank 1 waits at 1F1 for 0F1"
#ifndef BATON_PARTITION_VALIDATOR_H_
#define BATON_PARTITION_VALIDATOR_H_

#include "absl/status/status.h"
#include "baton/partition/schedule.h"

namespace baton::partition {

// Returns OK if every stage runs F and then either B, or I and W, exactly once for each microbatch,
// on its own rank, and no rank waits for ever. Otherwise returns an InvalidArgument error that
// names the action. A schedule with no backward pass at all is forward-only and needs only F. Sends
// are assumed not to block.
absl::Status Validate(const Schedule& schedule);

}  // namespace baton::partition

#endif  // BATON_PARTITION_VALIDATOR_H_
