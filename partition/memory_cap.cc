#include "baton/partition/memory_cap.h"

#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "baton/partition/internal/cost_model.h"
#include "baton/partition/internal/footprint.h"
#include "baton/partition/validator.h"

namespace baton::partition {

absl::StatusOr<Partition> BalancedWithin(const Profile& profile, const Schedule& schedule,
                                         int64_t memory_cap) {
  ABSL_RETURN_IF_ERROR(Validate(profile));
  ABSL_RETURN_IF_ERROR(Validate(schedule));
  const internal::CostModel model(profile);
  const internal::Footprint footprint(model, schedule);
  ABSL_ASSIGN_OR_RETURN(const Partition leanest, footprint.Leanest());
  const int64_t least = internal::ToBytes(footprint.Of(leanest).bytes);
  if (least > memory_cap) return internal::OverCap(memory_cap, least);
  return footprint.Within(static_cast<double>(memory_cap), leanest);
}

absl::StatusOr<std::vector<StageCost>> StageCosts(const Profile& profile,
                                                  const Partition& partition,
                                                  const Schedule& schedule) {
  ABSL_RETURN_IF_ERROR(Validate(profile));
  const internal::CostModel model(profile);
  ABSL_RETURN_IF_ERROR(internal::CheckCovers(partition, model.layers()));
  if (std::ssize(partition) != schedule.stages()) {
    return absl::InvalidArgumentError(absl::StrCat("the partition has ", partition.size(),
                                                   " stages, but the schedule has ",
                                                   schedule.stages()));
  }
  return model.Stages(partition, schedule.stage_ranks);
}

}  // namespace baton::partition
