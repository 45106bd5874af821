// One order of a schedule's transfers, which every rank follows, so that NCCL cannot deadlock.
//
// An NCCL transfer occupies the device until the peer posts the other half. A rank that waits for
// its whole device, as under CUDA_LAUNCH_BLOCKING or when the allocator frees its cache, therefore
// waits for its peers too. If ranks sent at once and received on demand, two could each wait for a
// send that the other has yet to receive.
//
// So every rank simulates the schedule with the same nominal costs. An action's time is its start,
// and a transfer's is the end of the action that makes its values. Each rank takes its actions and
// its halves of transfers in order of time. The earliest step that is unfinished anywhere is then
// next on each rank that it involves, so it can finish even if every step blocks. A receive is also
// posted as soon as its values are due, and overlaps the actions between that and their use.
#ifndef BATON_DIST_PIPELINE_INTERNAL_TRANSFER_ORDER_H_
#define BATON_DIST_PIPELINE_INTERNAL_TRANSFER_ORDER_H_

#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/internal/address.h"
#include "baton/partition/schedule.h"

namespace baton::dist::internal {

// A message from one rank to another.
struct Transfer {
  Address address;
  int from = 0;
  int to = 0;
};

using ScheduleStep = std::variant<partition::Action, Transfer>;

// Returns the actions of `rank` and the transfers that it sends or receives, in the order in which
// to post them. Fails if `schedule` is not valid.
absl::StatusOr<std::vector<ScheduleStep>> OrderTransfers(const partition::Schedule& schedule,
                                                         int rank);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_TRANSFER_ORDER_H_
