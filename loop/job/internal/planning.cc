#include "baton/loop/job/internal/planning.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/dist/coordination.h"
#include "baton/dist/layout/stages.h"
#include "baton/dist/pipeline/recomputation.h"
#include "baton/loop/job/internal/request.h"
#include "baton/module/stack.h"

namespace baton::loop::internal {
namespace {

using checkpoint::Mode;

// Plans without measuring, as if all layers cost the same.
absl::StatusOr<partition::Plan> PlanBlindly(const module::Layers& layers,
                                            partition::PlanOptions fixed) {
  partition::Profile even;
  even.layers.assign(layers.size(), {.forward = 1, .input = 1, .weight = 1});
  fixed.method = partition::Method::kUniform;
  return partition::MakePlan(even, fixed);
}

class Planner {
 public:
  Planner(const PlanningTask& task, Request request, partition::PlanOptions fixed)
      : task_(task), measurer_(task), request_(std::move(request)), fixed_(std::move(fixed)) {}

  // Whether the layers' times can change the choice.
  bool NeedsProfile() const {
    const bool partition_known = fixed_.partition || fixed_.method == partition::Method::kUniform;
    return fixed_.ranks > 1 && !(fixed_.kind && partition_known);
  }

  // Only the transfer latency and bandwidths of `link` are used.
  absl::StatusOr<Layout> Choose(const partition::Profile& link) {
    std::optional<partition::Profile> profile;
    if (NeedsProfile()) {
      ABSL_ASSIGN_OR_RETURN(profile, measurer_.Profile(Setting()));
      profile->transfer_latency = link.transfer_latency;
      profile->transfer_bytes_per_second = link.transfer_bytes_per_second;
      profile->all_reduce_bytes_per_second = link.all_reduce_bytes_per_second;
      ABSL_RETURN_IF_ERROR(base::WriteFile(task_.folder / "profile.json", ToJson(*profile)));
    }
    ABSL_ASSIGN_OR_RETURN(const partition::Plan plan,
                          profile ? MakePlan(*profile, fixed_) : PlanBlindly(task_.layers, fixed_));
    ABSL_ASSIGN_OR_RETURN(Layout layout, request_.mode ? Plain(plan) : FitBudget(plan));
    if (!profile) layout.predicted_seconds = 0;
    return layout;
  }

 private:
  Measurer::Setting Setting() const {
    return {.tensor = task_.options.tensor_parallel,
            .samples = task_.options.microbatch,
            .mode = request_.mode.value_or(Mode::kNone)};
  }

  Layout Plain(const partition::Candidate& candidate) const {
    return {candidate.kind, candidate.chunks, candidate.partition,
            std::vector(task_.layers.size(), request_.mode.value_or(Mode::kNone)),
            candidate.step_seconds};
  }

  // Picks the fastest candidate that fits the memory budget. A schedule that holds fewer
  // activations may win, since it needs less recomputation.
  absl::StatusOr<Layout> FitBudget(const partition::Plan& plan) {
    ABSL_ASSIGN_OR_RETURN(const auto costs, measurer_.Recomputation(Setting()));
    std::vector<partition::Candidate> candidates = {plan};
    if (NeedsProfile())
      candidates.insert(candidates.end(), plan.alternatives.begin(), plan.alternatives.end());
    std::optional<Layout> best;
    int64_t least_budget = INT64_MAX;
    for (const partition::Candidate& candidate : candidates) {
      ABSL_ASSIGN_OR_RETURN(const auto schedule,
                            partition::MakeSchedule(candidate.kind, fixed_.ranks,
                                                    fixed_.microbatches, candidate.chunks));
      ABSL_ASSIGN_OR_RETURN(const int64_t least,
                            dist::LeastBudget(costs, schedule, candidate.partition));
      least_budget = std::min(least_budget, least);
      if (least > task_.options.memory_budget) continue;
      ABSL_ASSIGN_OR_RETURN(const auto chosen,
                            dist::PlanRecomputation(costs, schedule, candidate.partition,
                                                    task_.options.memory_budget));
      Layout layout = Plain(candidate);
      layout.modes = chosen.modes;
      layout.predicted_seconds += chosen.seconds * fixed_.microbatches;
      if (!best || layout.predicted_seconds < best->predicted_seconds) best = layout;
    }
    if (best) return *best;
    const auto largest =
        std::ranges::max_element(costs, {}, [](const auto& c) { return c.none.bytes; });
    return absl::ResourceExhaustedError(absl::StrCat(
        "no plan fits a memory budget of ", task_.options.memory_budget,
        " bytes; the least that does is ", least_budget, " (", (least_budget >> 20) + 1,
        "MiB), where layer '", largest->name, "' is the largest"));
  }

  const PlanningTask& task_;
  Measurer measurer_;
  const Request request_;
  const partition::PlanOptions fixed_;
};

}  // namespace

absl::StatusOr<partition::PlanOptions> Constraints(const module::Layers& layers,
                                                   const JobOptions& options, int ranks) {
  ABSL_ASSIGN_OR_RETURN(const Request request, Request::Parse(options));
  partition::PlanOptions fixed = {
      .ranks = ranks, .kind = request.kind, .chunks = request.chunks, .method = request.method};
  if (options.partition == "auto" && !layers.splits().empty() && ranks > 1) {
    ABSL_ASSIGN_OR_RETURN(fixed.partition, partition::AtMarks(layers.splits(), layers.size()));
  } else if (!request.stage_sizes.empty()) {
    ABSL_ASSIGN_OR_RETURN(fixed.partition,
                          partition::FromSizes(request.stage_sizes, layers.size()));
  }
  return fixed;
}

absl::Status CheckFit(const module::Layers& layers, const JobOptions& options) {
  const auto fixed = Constraints(layers, options, options.pipeline);
  absl::Status status = fixed.ok() ? PlanBlindly(layers, *fixed).status() : fixed.status();
  status.Update(module::internal::CheckTensorSplit(layers, options.tensor_parallel));
  return status.ok() ? status : base::UsageError(status.message());
}

absl::StatusOr<Layout> ChooseLayout(const PlanningTask& task, const dist::Mesh& mesh) {
  const JobOptions& options = task.options;
  const int replicas = mesh.data().size();
  ABSL_ASSIGN_OR_RETURN(const Request request, Request::Parse(options));
  ABSL_ASSIGN_OR_RETURN(auto fixed, Constraints(task.layers, options, options.pipeline));
  const int64_t together = options.microbatch * replicas;
  fixed.microbatches = static_cast<int>((options.batch + together - 1) / together);
  const bool scatters = request.sharding != dist::Sharding::kNone && replicas > 1;
  Planner planner(task, request, dist::internal::WithUsefulSchedules(fixed, scatters));

  const std::string asked = absl::CEscape(absl::StrCat(
      "pipeline=", options.pipeline, " data_parallel=", replicas, " schedule=", options.schedule,
      " chunks=", options.chunks, " partition=", options.partition, " recompute=",
      options.recompute, " memory_budget=", options.memory_budget, " batch=", options.batch,
      " microbatch=", options.microbatch, " precision=", options.precision,
      " device=", c10::DeviceTypeName(task.world.device().type(), /*lower_case=*/true),
      // These are left out at their defaults, so that the plans of earlier releases still match.
      options.tensor_parallel > 1 ? absl::StrCat(" tensor_parallel=", options.tensor_parallel) : "",
      request.sharding != dist::Sharding::kNone ? " shard=" + options.shard : ""));
  const auto read = [&](std::string_view json) {
    return Layout::FromJson(json, asked, task.layers.size(), options.pipeline);
  };
  ABSL_ASSIGN_OR_RETURN(std::string json, EarlierPlan(task));
  if (const auto recorded = read(json)) return *recorded;

  partition::Profile link;
  if (planner.NeedsProfile() && mesh.data().rank() == 0 && mesh.tensor().rank() == 0) {
    ABSL_RETURN_IF_ERROR(dist::ProfileLink(mesh.pipeline(), task.world.device(), link));
  }
  const auto choose = [&]() -> absl::StatusOr<std::string> {
    ABSL_ASSIGN_OR_RETURN(const Layout layout, planner.Choose(link));
    return layout.ToJson(asked);
  };
  ABSL_ASSIGN_OR_RETURN(json, RecordPlan(task, choose));
  if (const auto chosen = read(json)) return *chosen;
  return ForeignPlanError();
}

absl::StatusOr<std::string> EarlierPlan(const PlanningTask& task) {
  const bool reads = task.world.rank() == 0 && task.resuming;
  return task.world.group().BroadcastBytes(
      reads ? base::ReadFile(task.folder / "plan.json").value_or("") : "", 0);
}

absl::StatusOr<std::string> RecordPlan(const PlanningTask& task,
                                       absl::FunctionRef<absl::StatusOr<std::string>()> choose) {
  std::string json;
  ABSL_RETURN_IF_ERROR(dist::RankZeroFirst(task.world.group(), [&]() -> absl::Status {
    if (task.world.rank() != 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(json, choose());
    return base::WriteFile(task.folder / "plan.json", json);
  }));
  return task.world.group().BroadcastBytes(json, 0);
}

}  // namespace baton::loop::internal
