#include "baton/dist/pipeline/recomputation.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/partition/validator.h"

namespace baton::dist {

using internal::RankLayers;
using partition::Pass;

absl::StatusOr<std::vector<RankLayers>> internal::LayersByRank(
    const std::vector<checkpoint::LayerCosts>& costs, const partition::Schedule& schedule,
    const partition::Partition& partition) {
  ABSL_RETURN_IF_ERROR(partition::Validate(schedule));
  const auto outside = [&](const auto& range) {
    return range.begin < 0 || range.end > std::ssize(costs);
  };
  if (std::ssize(partition) != schedule.stages() || std::ranges::any_of(partition, outside)) {
    return absl::InvalidArgumentError("the partition does not fit the schedule or the layers");
  }
  const std::vector<int> in_flight = partition::PeakInFlight(schedule);
  std::vector<RankLayers> ranks(schedule.ranks());
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    const int rank = schedule.stage_ranks[stage];
    int awaiting = 0;
    int most_awaiting = 0;
    for (const partition::Action& action : schedule.actions[rank]) {
      if (action.stage != stage) continue;
      awaiting += int{action.pass == Pass::kInput} - int{action.pass == Pass::kWeight};
      most_awaiting = std::max(most_awaiting, awaiting);
    }
    for (int layer = partition[stage].begin; layer < partition[stage].end; ++layer) {
      ranks[rank].indices.push_back(layer);
      checkpoint::LayerCosts& own = ranks[rank].costs.emplace_back(costs[layer]);
      own.in_flight = in_flight[stage];
      own.awaiting_weights = most_awaiting;
    }
  }
  return ranks;
}

absl::StatusOr<checkpoint::Plan> PlanRecomputation(const std::vector<checkpoint::LayerCosts>& costs,
                                                   const partition::Schedule& schedule,
                                                   const partition::Partition& partition,
                                                   int64_t memory_budget) {
  ABSL_ASSIGN_OR_RETURN(const auto ranks, internal::LayersByRank(costs, schedule, partition));
  checkpoint::Plan whole{.modes = std::vector(costs.size(), checkpoint::Mode::kNone)};
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const auto plan = checkpoint::PlanRecomputation(ranks[rank].costs, memory_budget);
    ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("rank ", rank), plan.status()));
    for (size_t i = 0; i < plan->modes.size(); ++i)
      whole.modes[ranks[rank].indices[i]] = plan->modes[i];
    whole.seconds = std::max(whole.seconds, plan->seconds);
    whole.peak_bytes = std::max(whole.peak_bytes, plan->peak_bytes);
  }
  return whole;
}

absl::StatusOr<int64_t> LeastBudget(const std::vector<checkpoint::LayerCosts>& costs,
                                    const partition::Schedule& schedule,
                                    const partition::Partition& partition) {
  ABSL_ASSIGN_OR_RETURN(const auto ranks, internal::LayersByRank(costs, schedule, partition));
  int64_t budget = 0;
  for (const RankLayers& rank : ranks) {
    ABSL_ASSIGN_OR_RETURN(const int64_t least, checkpoint::LeastBudget(rank.costs));
    budget = std::max(budget, least);
  }
  return budget;
}

}  // namespace baton::dist
