// Where everything fits without recomputation, the partition planner's answer stands. Otherwise
// that planner is given each layer at its leanest, so that it finds partitions which can fit. Each
// rank then keeps as many activations as the rest of its cap allows, and the result is simulated
// again with the time that its recomputation takes.
#include "baton/dist/layout/stages.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "baton/dist/pipeline/recomputation.h"
#include "baton/partition/memory_cap.h"

namespace baton::dist::internal {
namespace {

using checkpoint::LayerCosts;
using checkpoint::Mode;
using partition::Candidate;
using partition::PlanOptions;
using partition::Profile;
using partition::ScheduleKind;

// Among plans within 1% of the fastest, the one with the least activation memory wins.
Stages Best(const std::vector<Stages>& all) {
  constexpr double kAsGood = 1.01;
  const auto speed = [](const Stages& it) { return std::pair(!it.fits, it.step_seconds); };
  const Stages fastest = std::ranges::min(all, {}, speed);
  if (!fastest.fits) return std::ranges::min(all, {}, &Stages::peak_bytes);
  return std::ranges::min(all, {}, [&](const Stages& it) {
    return std::tuple(!it.fits, it.step_seconds > kAsGood * fastest.step_seconds,
                      it.activation_bytes);
  });
}

Profile WithModes(Profile profile, const std::vector<LayerCosts>& costs,
                  const std::vector<Mode>& modes) {
  for (size_t i = 0; i < costs.size(); ++i) {
    profile.layers[i].input += costs[i][modes[i]].seconds;
    profile.layers[i].activation_bytes = costs[i][modes[i]].bytes;
  }
  return profile;
}

absl::StatusOr<checkpoint::Plan> PlanRank(const std::vector<LayerCosts>& costs,
                                          std::optional<Mode> mode, int64_t budget) {
  if (mode) return checkpoint::EvaluatePlan(costs, std::vector(costs.size(), *mode));
  ABSL_ASSIGN_OR_RETURN(const int64_t least, checkpoint::LeastBudget(costs));
  return checkpoint::PlanRecomputation(costs, std::max(budget, least));
}

// Chooses each layer's recomputation mode for a candidate's schedule and partition.
absl::StatusOr<Stages> Recompute(const Profile& profile, PlanOptions options,
                                 const Recomputing& recomputing,
                                 const std::vector<LayerCosts>& costs, const Candidate& candidate) {
  ABSL_ASSIGN_OR_RETURN(const auto schedule,
                        partition::MakeSchedule(candidate.kind, options.ranks, options.microbatches,
                                                candidate.chunks));
  ABSL_ASSIGN_OR_RETURN(const auto stage_costs,
                        partition::StageCosts(profile, candidate.partition, schedule));
  std::vector<int64_t> state(options.ranks);
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    state[schedule.stage_ranks[stage]] += stage_costs[stage].state_bytes;
  }
  Stages stages = {{candidate.kind, candidate.chunks, candidate.partition},
                   std::vector(costs.size(), Mode::kNone)};
  ABSL_ASSIGN_OR_RETURN(const auto ranks, LayersByRank(costs, schedule, candidate.partition));
  for (int rank = 0; rank < options.ranks; ++rank) {
    int64_t deferred = 0;
    for (size_t i = 0; i < ranks[rank].indices.size(); ++i) {
      deferred += ranks[rank].costs[i].awaiting_weights *
                  profile.layers[ranks[rank].indices[i]].deferred_bytes;
    }
    int64_t budget = *options.memory_cap - state[rank] - deferred;
    if (recomputing.memory_budget > 0) budget = std::min(budget, recomputing.memory_budget);
    ABSL_ASSIGN_OR_RETURN(const auto plan, PlanRank(ranks[rank].costs, recomputing.mode, budget));
    for (size_t i = 0; i < plan.modes.size(); ++i) {
      stages.modes[ranks[rank].indices[i]] = plan.modes[i];
    }
    stages.added_seconds += plan.seconds;
    stages.fits &= plan.peak_bytes <= budget;
    stages.activation_bytes = std::max(stages.activation_bytes, plan.peak_bytes);
    stages.peak_bytes = std::max(stages.peak_bytes, state[rank] + deferred + plan.peak_bytes);
  }
  options.memory_cap.reset();
  std::tie(options.kind, options.chunks, options.partition) =
      std::tie(candidate.kind, candidate.chunks, candidate.partition);
  ABSL_ASSIGN_OR_RETURN(const auto timed,
                        MakePlan(WithModes(profile, costs, stages.modes), options));
  stages.step_seconds = timed.step_seconds;
  return stages;
}

}  // namespace

PlanOptions WithUsefulSchedules(PlanOptions options, bool scatters) {
  if (options.kind) return options;
  const bool one_chunk = options.partition ? std::ssize(*options.partition) == options.ranks
                                           : options.chunks.value_or(1) == 1;
  // One rank has no bubble to fill. With scattered gradients, I does the work of W too.
  if (one_chunk && (options.ranks == 1 || scatters)) {
    options.kind = ScheduleKind::kOneFOneB;
  } else if (scatters) {
    options.kind = ScheduleKind::kInterleaved;
  }
  return options;
}

absl::StatusOr<Stages> PlanStages(
    const Profile& profile, const PlanOptions& options, const Recomputing& recomputing,
    absl::FunctionRef<absl::StatusOr<std::vector<LayerCosts>>()> measure_costs) {
  const size_t layers = profile.layers.size();
  std::vector<Stages> all;
  if (recomputing.mode.value_or(Mode::kNone) == Mode::kNone) {
    ABSL_ASSIGN_OR_RETURN(const auto plain, partition::internal::Candidates(profile, options));
    for (const Candidate& candidate : plain) {
      all.push_back({candidate, std::vector(layers, Mode::kNone)});
      all.back().fits &=
          recomputing.memory_budget == 0 || candidate.activation_bytes <= recomputing.memory_budget;
    }
    if (recomputing.mode || Best(all).fits) return Best(all);
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<LayerCosts> costs, measure_costs());
  std::vector<Mode> leanest;
  int64_t brought_back = 0;
  for (const LayerCosts& layer : costs) {
    const auto held = [&](Mode mode) { return layer[mode].bytes; };
    leanest.push_back(recomputing.mode.value_or(std::ranges::min(checkpoint::kModes, {}, held)));
    brought_back = std::max(brought_back, layer.none.bytes);
  }
  // The partition planner counts recomputed activations only roughly, so a cap of 0, which gives
  // the leanest partitions, is tried too.
  const Profile lean = WithModes(profile, costs, leanest);
  for (const int64_t cap : {std::max<int64_t>(*options.memory_cap - brought_back, 0), int64_t{0}}) {
    PlanOptions capped = options;
    capped.memory_cap = cap;
    ABSL_ASSIGN_OR_RETURN(const auto candidates, partition::internal::Candidates(lean, capped));
    for (const Candidate& candidate : candidates) {
      ABSL_ASSIGN_OR_RETURN(all.emplace_back(),
                            Recompute(profile, options, recomputing, costs, candidate));
    }
    if (cap == 0 || Best(all).fits) break;
  }
  return Best(all);
}

}  // namespace baton::dist::internal
