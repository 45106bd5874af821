// What a profile's layers cost once they are cut into stages and placed on ranks.
#ifndef BATON_PARTITION_INTERNAL_COST_MODEL_H_
#define BATON_PARTITION_INTERNAL_COST_MODEL_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/partition/partition.h"
#include "baton/partition/profile.h"
#include "baton/partition/schedule.h"
#include "baton/partition/stage_cost.h"

namespace baton::partition::internal {

// Converts a size to int64, saturating. Sizes are doubles in the planner, so that they can be
// multiplied without overflow. They are exact up to 8 PiB.
int64_t ToBytes(double bytes);

// Returns InvalidArgument unless the stages of `partition` hold the layers [0, `layers`) in order,
// and none is empty.
absl::Status CheckCovers(const Partition& partition, int layers);

// Gives the cost of any range of layers from prefix sums over a profile.
class CostModel {
 public:
  // `profile` must pass `Validate`, and outlive the model.
  explicit CostModel(const Profile& profile);

  int layers() const { return static_cast<int>(profile_.layers.size()); }

  // The seconds of F, I and W together, for one microbatch.
  double Seconds(Range range) const {
    return Sum(&LayerProfile::forward, range) + Sum(&LayerProfile::input, range) +
           Sum(&LayerProfile::weight, range);
  }
  double ActivationBytes(Range range) const {
    return static_cast<double>(Sum(&LayerProfile::activation_bytes, range));
  }
  double DeferredBytes(Range range) const {
    return static_cast<double>(Sum(&LayerProfile::deferred_bytes, range));
  }
  // The state bytes of a rank that holds only `range`, tied weights included.
  double StateBytes(Range range) const;

  // Returns each stage's cost. A tied weight's state goes to the first of its stages on each rank.
  std::vector<StageCost> Stages(const Partition& partition,
                                const std::vector<int>& stage_ranks) const;

  // The seconds of a step that follow the schedule: the all-reduces of tied weights, then the
  // slowest rank's optimizer update.
  double TailSeconds(const Partition& partition, const Schedule& schedule) const;

  // Return the partition that `Balanced` gives for the layers' times, and for their parameter
  // bytes.
  absl::StatusOr<Partition> ByTime(int stages) const;
  absl::StatusOr<Partition> ByParameters(int stages) const;

 private:
  template <typename T>
  T Sum(T LayerProfile::* field, Range range) const {
    return sums_[range.end].*field - sums_[range.begin].*field;
  }

  const Profile& profile_;
  // Entry i sums the layers before i.
  std::vector<LayerProfile> sums_;
};

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_COST_MODEL_H_
