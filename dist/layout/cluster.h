// The ranks that a job may use: their memory, and how fast they reach each other.
#ifndef BATON_DIST_LAYOUT_CLUSTER_H_
#define BATON_DIST_LAYOUT_CLUSTER_H_

#include <cstdint>

#include "baton/partition/profile.h"

namespace baton::dist::internal {

// The speed of the connection between two ranks. A bandwidth of 0 means unknown, and a message's
// size then costs no time.
struct Link {
  // The seconds of a ring all-reduce. An all-gather and a reduce-scatter each take half of that.
  double AllReduceSeconds(double bytes, int ranks) const {
    const double pairwise =
        all_reduce_bytes_per_second > 0 ? bytes / all_reduce_bytes_per_second : 0;
    return (ranks - 1) * (latency + 2 * pairwise / ranks);
  }

  double latency = 0;
  double bytes_per_second = 0;
  double all_reduce_bytes_per_second = 0;
};

struct Cluster {
  // The slowest link within any aligned block of `span` consecutive ranks.
  const Link& LinkWithin(int span) const {
    return ranks <= ranks_per_machine || ranks_per_machine % span == 0 ? within_machine
                                                                       : between_machines;
  }

  // Returns `profile` with the latency and bandwidths of the link between pipeline ranks, which are
  // the furthest apart of any axis.
  partition::Profile WithPipelineLink(partition::Profile profile) const {
    const Link& link = LinkWithin(ranks);
    profile.transfer_latency = link.latency;
    profile.transfer_bytes_per_second = link.bytes_per_second;
    profile.all_reduce_bytes_per_second = link.all_reduce_bytes_per_second;
    return profile;
  }

  int ranks = 1;
  int ranks_per_machine = 1;
  Link within_machine = {};
  Link between_machines = {};
  bool on_cpu = false;
  // Whether transfers cost no computing time, as between GPUs. On a CPU they use the same cores.
  bool overlaps = false;
  // How many ranks compete for the processors that one rank had to itself when it was measured.
  // Busy time is multiplied by this. At least 1.
  double crowding = 1;

  // A rank's peak memory must not pass `memory_cap`. The peak is `reserved_bytes`, for the process
  // or the device's runtime, plus its tensors' bytes times `fragmentation`.
  int64_t memory_cap = INT64_MAX;
  int64_t reserved_bytes = 0;
  double fragmentation = 1;
};

// The `reserved_bytes` and `fragmentation` to assume for a GPU. Neither figure is measured.
inline constexpr int64_t kGpuReservedBytes = int64_t{2} << 30;
inline constexpr double kGpuFragmentation = 1.1;

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_CLUSTER_H_
