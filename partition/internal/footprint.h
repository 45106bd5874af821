// The memory planner: how much memory a partition takes under one schedule, and which partitions
// take little.
//
// A rank holds the state of its stages, and the activations of each microbatch in flight. The
// counts in flight depend on the schedule alone, so the constructor walks each rank's actions once,
// and records the counts at each moment when memory stops rising. The peak of any partition is then
// a maximum over those moments, with no simulation. If each rank has one stage, the stages' peaks
// are independent, and bisection on a limit finds the best partition exactly. With more stages on a
// rank, that result only seeds `Refine`.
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
    // State and activations together, and activations alone, on the rank that has the most.
    double bytes = 0;
    double activation_bytes = 0;
    // The sum of the squares of the ranks' peaks, to tell apart partitions with the same `bytes`.
    double squares = 0;
  };

  // `schedule` must pass `Validate`. `model` and `schedule` must outlive the footprint.
  Footprint(const CostModel& model, const Schedule& schedule);

  Peak Of(const Partition& partition) const;
  // The work of one call of `Of`, in the units of `Refine`'s budget.
  int64_t work() const { return work_; }

  // Returns the partition with the lowest peak that can be found. It does not depend on any cap, so
  // a cap equal to its peak is always met. Returns InvalidArgument if there are fewer layers than
  // stages, or too many of both to search.
  absl::StatusOr<Partition> Leanest() const;

  // Returns the partition whose slowest stage is fastest, among those found whose peak is within
  // `cap`. The peak of `leanest` must be within it.
  Partition Within(double cap, const Partition& leanest) const;

 private:
  // The peak of a rank that holds only `stage`.
  double StageBytes(int stage, Range range) const;

  const CostModel& model_;
  const Schedule& schedule_;
  const bool defers_;  // Whether any layer has `deferred_bytes`.
  std::vector<int> in_flight_;
  std::vector<int> awaiting_;  // For each stage, the most microbatches between I and W.
  // For each rank, its stages.
  std::vector<std::vector<int>> stages_;
  // For each rank, how many microbatches each of its stages holds at the moments that could be the
  // rank's peak, one moment after another. If `defers_`, each count is followed by the count of
  // microbatches between I and W.
  std::vector<std::vector<int>> moments_;
  int64_t work_ = 0;
};

// Returns the ResourceExhausted error that says that nothing fits `cap`, and that `least` would do.
absl::Status OverCap(int64_t cap, int64_t least);

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_FOOTPRINT_H_
