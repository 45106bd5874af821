#include "baton/loop/job/internal/planning.h"

#include <ATen/Parallel.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <iostream>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/base/text.h"
#include "baton/dist/cache.h"
#include "baton/dist/coordination.h"
#include "baton/dist/pipeline/profile.h"
#include "baton/dist/pipeline/recomputation.h"
#include "baton/loop/job/internal/request.h"
#include "baton/module/stack.h"

namespace baton::loop::internal {
namespace {

using checkpoint::Mode;
using partition::ScheduleKind;

// What the options and the split marks leave for the planner.
absl::StatusOr<partition::PlanOptions> Constraints(const module::Layers& layers,
                                                   const JobOptions& options, int microbatches) {
  ABSL_ASSIGN_OR_RETURN(const Request request, Request::Parse(options));
  partition::PlanOptions fixed = {.ranks = options.pipeline,
                                  .microbatches = microbatches,
                                  .kind = request.kind,
                                  .chunks = request.chunks,
                                  .method = request.method};
  if (options.partition == "auto" && !layers.splits().empty() && options.pipeline > 1) {
    ABSL_ASSIGN_OR_RETURN(fixed.partition, partition::AtMarks(layers.splits(), layers.size()));
  } else if (!request.stage_sizes.empty()) {
    ABSL_ASSIGN_OR_RETURN(fixed.partition,
                          partition::FromSizes(request.stage_sizes, layers.size()));
  }
  return fixed;
}

// The plan for layers that all cost the same.
absl::StatusOr<partition::Plan> PlanBlindly(const module::Layers& layers,
                                            partition::PlanOptions fixed) {
  partition::Profile even;
  even.layers.assign(layers.size(), {.forward = 1, .input = 1, .weight = 1});
  fixed.method = partition::Method::kUniform;
  return partition::MakePlan(even, fixed);
}

// The layers as the first of `peers` tensor ranks has them, which is the largest share. Their
// collectives wait for no one, so that rank 0 alone can time them.
module::Layers FirstShare(module::Layers layers, int peers) {
  if (peers == 1) return layers;
  const module::internal::TensorPeers absent = {
      .rank = 0,
      .size = peers,
      .sum = [](const at::Tensor& /*tensor*/) {},
      .gather = [](const at::Tensor& all, const at::Tensor& own) { all.copy_(own); }};
  return layers.Adapt(
      [split = layers.tensor_split().split, absent](const std::string& layer, auto& module) {
        split(layer, module, absent);
      });
}

class Planner {
 public:
  Planner(const PlanningTask& task, Request request, partition::PlanOptions fixed)
      : task_(task), request_(std::move(request)), fixed_(std::move(fixed)) {}

  // Whether the layers' times can change the choice.
  bool NeedsProfile() const {
    const bool partition_known = fixed_.partition || fixed_.method == partition::Method::kUniform;
    return fixed_.ranks > 1 && !(fixed_.kind && partition_known);
  }

  // `link` has the transfer figures.
  absl::StatusOr<Layout> Choose(const partition::Profile& link) {
    std::optional<partition::Profile> profile;
    if (NeedsProfile()) {
      ABSL_ASSIGN_OR_RETURN(profile, Profile());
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
  module::Layers Measured() const { return FirstShare(task_.layers, task_.mesh.tensor().size()); }

  dist::ProfileOptions ProfileOptions() const {
    return {task_.mesh.world().device(), request_.autocast, request_.mode.value_or(Mode::kNone)};
  }

  // The settings stand for the model, and the program's file for its code.
  std::string ProfileKey(const module::Values& sample) const {
    struct stat program = {};
    stat("/proc/self/exe", &program);
    utsname machine = {};
    uname(&machine);
    std::string key = absl::StrCat(
        "layer profile\n", absl::StrJoin(task_.options.settings, "\n", absl::PairFormatter("=")),
        "\n", absl::StrJoin(task_.options.notes, "\n", absl::PairFormatter("=")), "\n",
        program.st_ino, " ", program.st_size, " ", program.st_mtim.tv_sec, " ", machine.nodename,
        " ", task_.mesh.world().device().str(), " ", at::get_num_threads(), " ",
        task_.options.precision, " ", checkpoint::ToString(ProfileOptions().mode), " ",
        task_.layers.size(), " ", task_.mesh.tensor().size());
    for (const auto& [name, value] : sample.named) {
      if (value.defined()) key += c10::str(" ", name, value.sizes());
    }
    return key;
  }

  absl::StatusOr<partition::Profile> Profile() const {
    const module::Values sample = task_.load(0);
    const auto measure = [&] {
      return dist::ProfileLayers(Measured(), task_.loss, sample, ProfileOptions());
    };
    if (task_.options.settings.empty()) return measure();
    std::optional<absl::StatusOr<partition::Profile>> measured;
    const auto path = dist::Cached(ProfileKey(sample), [&](const auto& to) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const auto profile, measured.emplace(measure()));
      return base::WriteFile(to, ToJson(profile));
    });
    if (!path.ok()) {
      if (!measured) measured = measure();
      if (measured->ok()) {
        std::cerr << absl::StrCat("Warning: the layers' timings are not cached: ",
                                  base::internal::Printable(path.status().message(), 4096), "\n");
      }
      return *measured;
    }
    const auto profile = partition::ProfileFromJson(base::ReadFile(*path).value_or(""));
    return profile.ok() ? profile : measure();
  }

  Layout Plain(const partition::Candidate& candidate) const {
    return {candidate.kind, candidate.chunks, candidate.partition,
            std::vector(task_.layers.size(), request_.mode.value_or(Mode::kNone)),
            candidate.step_seconds};
  }

  // A leaner schedule may win once it spares recomputation.
  absl::StatusOr<Layout> FitBudget(const partition::Plan& plan) const {
    ABSL_ASSIGN_OR_RETURN(
        const auto costs,
        dist::ProfileRecomputation(Measured(), task_.loss, task_.load(0), ProfileOptions()));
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
  const Request request_;
  const partition::PlanOptions fixed_;
};

}  // namespace

absl::Status CheckFit(const module::Layers& layers, const JobOptions& options) {
  const auto fixed = Constraints(layers, options, /*microbatches=*/1);
  absl::Status status = fixed.ok() ? PlanBlindly(layers, *fixed).status() : fixed.status();
  status.Update(module::internal::CheckTensorSplit(layers, options.tensor_parallel));
  return status.ok() ? status : base::UsageError(status.message());
}

absl::StatusOr<Layout> ChooseLayout(const PlanningTask& task) {
  const JobOptions& options = task.options;
  const dist::Group& world = task.mesh.world().group();
  const int replicas = task.mesh.data().size();
  ABSL_ASSIGN_OR_RETURN(const Request request, Request::Parse(options));
  ABSL_ASSIGN_OR_RETURN(
      auto fixed, Constraints(task.layers, options, (task.microbatches + replicas - 1) / replicas));
  // One rank has no bubble to fill.
  if (fixed.ranks == 1 && !fixed.kind && fixed.chunks.value_or(1) == 1 &&
      (!fixed.partition || fixed.partition->size() == 1)) {
    fixed.kind = ScheduleKind::kOneFOneB;
  }
  // With sharded gradients, I does the work of W too, so a schedule that splits them gains nothing.
  if (request.sharding != dist::Sharding::kNone && replicas > 1 && !fixed.kind) {
    const bool one_chunk = fixed.partition ? std::ssize(*fixed.partition) == fixed.ranks
                                           : fixed.chunks.value_or(1) == 1;
    fixed.kind = one_chunk ? ScheduleKind::kOneFOneB : ScheduleKind::kInterleaved;
  }
  Planner planner(task, request, fixed);

  const std::string asked = absl::CEscape(absl::StrCat(
      "pipeline=", options.pipeline, " data_parallel=", replicas, " schedule=", options.schedule,
      " chunks=", options.chunks, " partition=", options.partition, " recompute=",
      options.recompute, " memory_budget=", options.memory_budget, " batch=", options.batch,
      " microbatch=", options.microbatch, " precision=", options.precision,
      " device=", c10::DeviceTypeName(task.mesh.world().device().type(), /*lower_case=*/true),
      // These are left out at their defaults, so that the plans of earlier releases still match.
      options.tensor_parallel > 1 ? absl::StrCat(" tensor_parallel=", options.tensor_parallel) : "",
      request.sharding != dist::Sharding::kNone ? " shard=" + options.shard : ""));
  const auto read = [&](std::string_view json) {
    return Layout::FromJson(json, asked, task.layers.size(), options.pipeline);
  };
  const std::filesystem::path path = task.folder / "plan.json";
  std::string json = world.rank() == 0 && task.resuming ? base::ReadFile(path).value_or("") : "";
  ABSL_ASSIGN_OR_RETURN(json, world.BroadcastBytes(json, 0));
  if (const auto recorded = read(json)) return *recorded;

  partition::Profile link;
  if (planner.NeedsProfile() && task.mesh.data().rank() == 0 && task.mesh.tensor().rank() == 0) {
    ABSL_RETURN_IF_ERROR(dist::ProfileLink(task.mesh.pipeline(), task.mesh.world().device(), link));
  }
  ABSL_RETURN_IF_ERROR(dist::RankZeroFirst(world, [&]() -> absl::Status {
    if (world.rank() != 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const Layout layout, planner.Choose(link));
    json = layout.ToJson(asked);
    return base::WriteFile(path, json);
  }));
  ABSL_ASSIGN_OR_RETURN(json, world.BroadcastBytes(json, 0));
  if (const auto chosen = read(json)) return *chosen;
  return absl::FailedPreconditionError("rank 0's plan does not fit this rank's model");
}

}  // namespace baton::loop::internal
