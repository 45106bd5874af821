// The memory that partitions take under one schedule, and partitions that take little.
#ifndef BATON_PARTITION_INTERNAL_FOOTPRINT_H_
#define BATON_PARTITION_INTERNAL_FOOTPRINT_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/partition/internal/cost_model.h"
#include "baton/partition/partition.h"
#include "baton/partition/schedule.h"

namespace baton::partition::internal {

class Footprint {
 public:
  struct Peak {
    double bytes = 0;
    double activation_bytes = 0;
    // Of every rank's bytes, to tell apart partitions with the same peak.
    double squares = 0;
  };

  // `schedule` must pass `Validate`. Both must outlive the footprint.
  Footprint(const CostModel& model, const Schedule& schedule);

  Peak Of(const Partition& partition) const;
  // What `Of` takes, in the units of `Refine`.
  int64_t work() const { return work_; }

  // The partition with the least peak that can be found. It does not depend on any cap, so a cap
  // equal to its peak is always met.
  absl::StatusOr<Partition> Leanest() const;

  // The partition with the cheapest costliest stage within `cap`, which `leanest` must keep to.
  Partition Within(double cap, const Partition& leanest) const;

 private:
  // The peak of a rank that holds only `stage`.
  double StageBytes(int stage, Range range) const;

  const CostModel& model_;
  const Schedule& schedule_;
  const bool defers_;  // Whether any layer has `deferred_bytes`.
  std::vector<int> in_flight_;
  std::vector<int> awaiting_;  // For each stage, the most microbatches between I and W.
  // For each rank, its stages, and how many microbatches each holds at the moments that could be
  // the rank's peak, one moment after another. If the model defers, each count is followed by that
  // of the microbatches between I and W.
  std::vector<std::vector<int>> stages_;
  std::vector<std::vector<int>> moments_;
  int64_t work_ = 0;
};

// Says that nothing fits `cap`, and that `least` would do.
absl::Status OverCap(int64_t cap, int64_t least);

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_FOOTPRINT_H_
