#include "baton/loop/job/internal/auto_layout.h"

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/base/units.h"
#include "baton/dist/layout/search.h"
#include "baton/loop/job/internal/planning.h"
#include "baton/loop/job/internal/request.h"
#include "baton/loop/job/internal/survey.h"

namespace baton::loop::internal {
namespace {

using dist::internal::Choice;
using dist::internal::Cluster;
using dist::internal::LayoutRequest;
using dist::internal::ModelCosts;
using dist::internal::Zero;

ModelCosts Outline(const module::Layers& layers) {
  const module::internal::TensorSplit& split = layers.tensor_split();
  return {.layers = layers.size(), .most_tensor_ranks = split.split ? split.most : 1};
}

absl::StatusOr<LayoutRequest> ToRequest(const module::Layers& layers, const JobOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Request given, Request::Parse(options));
  const AutoLayoutOptions& choose = *options.auto_layout;
  LayoutRequest request = {
      .batch = options.batch,
      .microbatch = options.microbatch,
      .exact_microbatch = !choose.microbatch,
      .constraints = [&](int ranks) { return Constraints(layers, options, ranks); },
      // The moving average, and the weights that it replaces during an evaluation.
      .extra_copies = options.ema_decay > 0 ? 2 : 0,
      .bf16 = given.autocast.has_value()};
  if (!choose.pipeline) request.pipeline = options.pipeline;
  if (!choose.tensor_parallel) request.tensor = options.tensor_parallel;
  if (choose.data_parallel > 0) request.replicas = choose.data_parallel;
  if (!choose.shard) {
    request.zero = std::max(*dist::internal::ParseZero(options.shard),
                            given.shard_optimizer ? Zero::kOptimizer : Zero::kNone);
  }
  if (!choose.recompute) request.recomputing = {given.mode, options.memory_budget};
  return request;
}

// Describes all that the choice depends on, besides the measurements.
std::string Describe(const LayoutRequest& request, const PlanningTask& task, int64_t cap) {
  const JobOptions& options = task.options;
  const auto count = [](std::optional<int> it) { return it ? absl::StrCat(*it) : "auto"; };
  return absl::CEscape(absl::StrCat(
      "layout=auto ranks=", task.world.size(), " memory_cap=", cap,
      " pipeline=", count(request.pipeline), " data_parallel=", count(request.replicas),
      " tensor_parallel=", count(request.tensor),
      " shard=", request.zero ? ToString(*request.zero) : "auto", " schedule=", options.schedule,
      " chunks=", options.chunks, " partition=", options.partition,
      " recompute=", options.auto_layout->recompute ? "auto" : options.recompute,
      " memory_budget=", request.recomputing.memory_budget, " batch=", options.batch, " microbatch",
      request.exact_microbatch ? "=" : "<=", options.microbatch, " precision=", options.precision,
      " ema=", options.ema_decay > 0,
      " device=", c10::DeviceTypeName(task.world.device().type(), /*lower_case=*/true)));
}

absl::StatusOr<Choice> Search(const PlanningTask& task, const Cluster& cluster,
                              const LayoutRequest& request) {
  Measurer measurer(task);
  std::map<std::pair<int, int64_t>, partition::Profile> profiles;
  ModelCosts costs = Outline(task.layers);
  costs.profile = [&](int tensor, int64_t samples) {
    auto profile = measurer.Profile({tensor, samples, cluster.LinkWithin(tensor)});
    if (profile.ok()) profiles[{tensor, samples}] = *profile;
    return profile;
  };
  costs.recomputation = [&](int tensor, int64_t samples) {
    return measurer.Recomputation({tensor, samples, cluster.LinkWithin(tensor)});
  };
  ABSL_ASSIGN_OR_RETURN(Choice choice, SearchLayout(costs, cluster, request));
  const partition::Profile& used = profiles.at({choice.tensor, choice.microbatch});
  ABSL_RETURN_IF_ERROR(
      base::WriteFile(task.folder / "profile.json", ToJson(cluster.WithPipelineLink(used))));
  return choice;
}

// Returns the text of plan.json: the keys of a manual layout, and under "chosen" the job options
// that would ask for that layout.
std::string ToJson(const Choice& choice, const Cluster& cluster, const std::string& asked) {
  const dist::internal::Stages& stages = choice.stages;
  const Layout layout = {stages.kind, stages.chunks, stages.partition, stages.modes,
                         choice.seconds};
  auto json = nlohmann::ordered_json::parse(layout.ToJson(asked));
  json["predicted_bytes"] = choice.peak_bytes;
  // A background save copies the weights and moments that a rank writes into the host's memory.
  const bool room_to_copy =
      !cluster.on_cpu || stages.peak_bytes <= cluster.memory_cap - choice.peak_bytes;
  json["chosen"] = {{"pipeline", choice.pipeline},
                    {"tensor_parallel", choice.tensor},
                    {"shard", ToString(choice.zero)},
                    {"microbatch", choice.microbatch},
                    {"recompute", choice.Recompute()},
                    {"memory_budget", choice.Recompute() == "auto" ? stages.activation_bytes : 0},
                    {"saves_in_background", room_to_copy},
                    {"flags", choice.Flags()}};
  return json.dump() + "\n";
}

struct Recorded {
  // Returns nothing unless `text` is a sound plan that was made for `asked`.
  static std::optional<Recorded> Read(std::string_view text, const PlanningTask& task,
                                      const std::string& asked, int64_t cap) try {
    const auto json = nlohmann::json::parse(text);
    const auto& chosen = json.at("chosen");
    JobOptions options = task.options;
    chosen.at("pipeline").get_to(options.pipeline);
    chosen.at("tensor_parallel").get_to(options.tensor_parallel);
    chosen.at("shard").get_to(options.shard);
    chosen.at("microbatch").get_to(options.microbatch);
    chosen.at("recompute").get_to(options.recompute);
    chosen.at("memory_budget").get_to(options.memory_budget);
    options.shard_optimizer &= options.shard != "none";
    Layout layout = Layout::FromJson(text, asked, task.layers.size(), options.pipeline).value();
    chosen.at("saves_in_background").get_to(layout.saves_in_background);
    if (!Validate(options).ok()) return std::nullopt;
    std::string summary = absl::StrFormat(
        "Chose %s\n  Predicted: %.3g s a step, and a peak of %s MiB on a rank, under a cap of %s "
        "MiB%s\n",
        absl::CEscape(chosen.at("flags").get<std::string>()), layout.predicted_seconds,
        base::FormatCount(json.at("predicted_bytes").get<int64_t>() >> 20),
        base::FormatCount(cap >> 20),
        layout.saves_in_background ? "" : ". Training waits for saves, to stay under it");
    return Recorded{std::move(options), std::move(layout), std::move(summary)};
  } catch (const std::exception&) {
    return std::nullopt;
  }

  JobOptions options;
  Layout layout;
  std::string summary;
};

}  // namespace

absl::Status CheckAutoLayout(const module::Layers& layers, const JobOptions& options, int ranks) {
  ABSL_ASSIGN_OR_RETURN(const LayoutRequest request, ToRequest(layers, options));
  JobOptions fixed = options;
  fixed.pipeline = request.pipeline.value_or(1);
  // Whether the stages suit a pipeline that is yet to be chosen is for the search to find.
  if (!request.pipeline) std::tie(fixed.schedule, fixed.chunks) = std::pair("auto", 0);
  fixed.tensor_parallel = request.tensor.value_or(1);
  ABSL_RETURN_IF_ERROR(CheckFit(layers, fixed));
  const absl::Status status = CheckGrid(Outline(layers), ranks, request);
  return status.ok() ? status : base::UsageError(status.message());
}

absl::StatusOr<Layout> ChooseAutoLayout(const PlanningTask& task, JobOptions& options) {
  const bool speaks = options.verbose && task.world.rank() == 0;
  ABSL_ASSIGN_OR_RETURN(const LayoutRequest request, ToRequest(task.layers, task.options));
  ABSL_ASSIGN_OR_RETURN(const int64_t memory, DeviceMemory(task.world));
  const int64_t given = options.auto_layout->memory_cap;
  const int64_t cap = given > 0 ? given : memory;
  const std::string asked = Describe(request, task, cap);

  ABSL_ASSIGN_OR_RETURN(std::string json, EarlierPlan(task));
  std::optional<Recorded> recorded = Recorded::Read(json, task, asked, cap);
  if (!recorded) {
    if (speaks && task.world.size() > 1) std::cerr << "Timing the layers, to choose a layout.\n";
    ABSL_ASSIGN_OR_RETURN(const Cluster cluster, SurveyCluster(task.world, memory, cap));
    const auto choose = [&]() -> absl::StatusOr<std::string> {
      ABSL_ASSIGN_OR_RETURN(const Choice choice, Search(task, cluster, request));
      return ToJson(choice, cluster, asked);
    };
    ABSL_ASSIGN_OR_RETURN(json, RecordPlan(task, choose));
    recorded = Recorded::Read(json, task, asked, cap);
  }
  if (!recorded) return ForeignPlanError();
  if (speaks) std::cerr << recorded->summary;
  options = std::move(recorded->options);
  return std::move(recorded->layout);
}

}  // namespace baton::loop::internal
