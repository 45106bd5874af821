#include "baton/loop/job/internal/trainee.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "baton/base/errors.h"
#include "baton/dist/coordination.h"
#include "baton/loop/job/internal/generator_guard.h"
#include "baton/loop/job/internal/initial_weights.h"
#include "baton/loop/job/internal/metric_names.h"
#include "baton/loop/job/internal/moving_average.h"
#include "baton/loop/job/internal/request.h"
#include "baton/serialization/open.h"

namespace baton::loop::internal {
namespace {

using serialization::Value;

bool IsWithin(std::string_view parameter, std::string_view module) {
  return module.empty() || parameter == module ||
         (parameter.starts_with(module) && parameter[module.size()] == '.');
}

absl::Status CheckResult(const JobOptions& options, const dist::StepResult& result) {
  if (options.compute_metrics && result.predictions.empty() && result.weight > 0) {
    return absl::InvalidArgumentError(
        "there is a compute_metrics, but the loss has no predictions");
  }
  return CheckMetricNames(result.metrics);
}

}  // namespace

absl::StatusOr<Metrics> RankZeroMetrics(const dist::Group& world, const Metrics& metrics) {
  std::string bytes;
  nlohmann::json::to_cbor(metrics, bytes);
  ABSL_ASSIGN_OR_RETURN(bytes, world.BroadcastBytes(bytes, 0));
  return nlohmann::json::from_cbor(bytes).get<Metrics>();
}

absl::Status Trainee::Build(const std::filesystem::path& checkpoint,
                            absl::FunctionRef<absl::Status(const Value&)> load_rest) {
  const JobOptions& options = recipe_.options;
  const bool first = pipeline_ == nullptr;
  built_ = false;
  states_.reset();
  learner_.reset();
  pipeline_.reset();
  ABSL_ASSIGN_OR_RETURN(const auto request, Request::Parse(options));
  dist::PipelineOptions how = layout_.ToPipelineOptions(recipe_.layers);
  how.seed = options.seed;
  how.autocast = request.autocast;
  how.sharding = request.sharding;
  const auto noting_loss = [this](const module::Values& outputs) {
    dist::Loss loss = recipe_.loss(outputs);
    for (const auto& [name, metric] : loss.metrics) returned_metrics_.insert(name);
    return loss;
  };
  ABSL_ASSIGN_OR_RETURN(
      pipeline_, dist::Pipeline::Create(recipe_.mesh, recipe_.layers, noting_loss, std::move(how)));
  if (first && options.verbose && world().rank() == 0) {
    std::cerr << layout_.Describe(recipe_.mesh, recipe_.layers, pipeline_->stage_ranks());
    const int64_t microbatches = (options.batch + options.microbatch - 1) / options.microbatch;
    if (const int replicas = recipe_.mesh.data().size(); microbatches < replicas) {
      std::cerr << "A step has microbatches for only " << microbatches << " of the " << replicas
                << " replicas. A " << (options.microbatch > 1 ? "lower --microbatch or a " : "")
                << "higher --batch would use them all.\n";
    }
    if (request.shard_optimizer && recipe_.mesh.data().size() == 1) {
      std::cerr << "There is one replica, so nothing is sharded. --data_parallel gives more.\n";
    }
  }
  for (const auto& item : pipeline_->stack().parameters()) {
    if (!item->defined()) continue;
    const bool trains =
        trainable_at_first_.emplace(item.key(), item->requires_grad()).first->second;
    if (trains != item->requires_grad()) item->requires_grad_(trains);
  }
  // Reading may take longer on one rank than an operation is allowed to.
  serialization::LoadReport initial;
  ABSL_RETURN_IF_ERROR(
      dist::Rejoin(world(), base::Catching([&] { return Load(checkpoint, load_rest, initial); })));
  if (!options.init.empty() && checkpoint.empty()) {
    ABSL_RETURN_IF_ERROR(CheckInitialWeights(world(), options, initial));
  }
  ABSL_RETURN_IF_ERROR(learner_->Agree(world()));
  built_ = true;
  return first ? GatherNames() : absl::OkStatus();
}

absl::Status Trainee::Load(const std::filesystem::path& checkpoint,
                           absl::FunctionRef<absl::Status(const Value&)> load_rest,
                           serialization::LoadReport& initial) {
  const JobOptions& options = recipe_.options;
  ABSL_ASSIGN_OR_RETURN(const auto request, Request::Parse(options));
  learner_ = std::make_unique<Learner>(*pipeline_, recipe_.make_optimizer, request.shard_optimizer,
                                       options.save_frozen);
  states_ = std::make_unique<ParameterStates>(*pipeline_);
  // Frozen weights that a checkpoint leaves out are made again as they were at first.
  const bool from_the_start = checkpoint.empty() || !options.save_frozen;
  if (!options.init.empty() && from_the_start) {
    ABSL_ASSIGN_OR_RETURN(const Value weights, serialization::Open(options.init));
    ABSL_ASSIGN_OR_RETURN(const auto shared,
                          FindSharedKeys(weights, pipeline_->stack(), options.init_keys));
    auto report = learner_->Initialize(weights, shared.keys, options.partial_init);
    ABSL_RETURN_IF_ERROR(base::Within(options.init.string(), report.status()));
    initial = *std::move(report);
    initial.loaded.insert(initial.loaded.end(), shared.copies.begin(), shared.copies.end());
  }
  if (options.after_init && from_the_start) {
    ABSL_RETURN_IF_ERROR(options.after_init(learner_->ModelState()));
  }
  if (checkpoint.empty()) return absl::OkStatus();
  // Rank 0 has already verified the whole checkpoint.
  ABSL_ASSIGN_OR_RETURN(const Value saved, serialization::Open(checkpoint, {.check_crc = false}));
  const std::string context = absl::StrCat("cannot resume from ", checkpoint.string());
  ABSL_RETURN_IF_ERROR(base::Within(context, learner_->Restore(saved)));
  ABSL_RETURN_IF_ERROR(base::Within(context, states_->Restore(saved)));
  if (options.ema_decay == 0) states_->Remove(kMovingAverage);
  return base::Within(context, load_rest(saved));
}

absl::Status Trainee::GatherNames() {
  std::string own;
  for (const auto& item : pipeline_->stack().parameters()) own += item.key() + '\0';
  ABSL_ASSIGN_OR_RETURN(const auto ranks, recipe_.mesh.pipeline().AllGatherBytes(own));
  for (const std::string& list : ranks) {
    for (const auto name : absl::StrSplit(list, '\0', absl::SkipEmpty()))
      names_.emplace(name, name);
  }
  for (const auto& tie : recipe_.layers.ties()) {
    for (const std::string& name : tie) names_[name] = tie.front();
  }
  return absl::OkStatus();
}

absl::StatusOr<Evaluation> Trainee::Evaluate(const Feed& feed) {
  const AveragedWeights averaged(*states_, pipeline_->stack().parameters());
  const GeneratorGuard guard(feed.device);
  returned_metrics_.clear();
  ABSL_ASSIGN_OR_RETURN(dist::StepResult result, pipeline_->Evaluate(feed.count(), feed));
  if (result.weight > 0) {
    ABSL_RETURN_IF_ERROR(AddWeightlessMetrics(result.metrics));
  }
  ABSL_RETURN_IF_ERROR(CheckResult(recipe_.options, result));
  Evaluation evaluation = {.loss = result.weight > 0 ? std::optional(result.loss) : std::nullopt,
                           .weight = result.weight,
                           .metrics = std::move(result.metrics),
                           .predictions = std::move(result.predictions)};
  if (recipe_.options.compute_metrics && !evaluation.predictions.empty()) {
    ABSL_RETURN_IF_ERROR(AddComputedMetrics(evaluation));
  }
  return evaluation;
}

// The pipeline leaves out a metric whose weight is 0, such as a precision with no positive
// prediction. This adds it as NaN, so that it is not mistaken for a name that does not exist.
absl::Status Trainee::AddWeightlessMetrics(Metrics& metrics) const {
  ABSL_ASSIGN_OR_RETURN(const auto ranks,
                        world().AllGatherBytes(absl::StrJoin(returned_metrics_, "\n")));
  for (const std::string& list : ranks) {
    for (const auto name : absl::StrSplit(list, '\n', absl::SkipEmpty()))
      metrics.emplace(name, NAN);
  }
  return absl::OkStatus();
}

// Runs `compute_metrics` on rank 0 alone, since ranks whose results differed by a rounding could
// stop at different steps.
absl::Status Trainee::AddComputedMetrics(Evaluation& evaluation) const {
  Metrics computed;
  const auto compute = [&]() -> absl::Status {
    if (world().rank() != 0) return absl::OkStatus();
    computed = recipe_.options.compute_metrics(evaluation.predictions);
    return CheckMetricNames(computed);
  };
  ABSL_RETURN_IF_ERROR(
      dist::Rejoin(world(), base::Within("compute_metrics", base::Catching(compute))));
  ABSL_ASSIGN_OR_RETURN(computed, RankZeroMetrics(world(), computed));
  for (const auto& [name, value] : computed) {
    if (evaluation.metrics.emplace(name, value).second) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("both the loss and compute_metrics have a metric '", name, "'"));
  }
  return absl::OkStatus();
}

absl::Status Trainee::TryEvaluation(const Feed& feed) {
  const auto ends = [&](int index) { return feed(index == 0 ? 0 : feed.count() - 1); };
  ABSL_ASSIGN_OR_RETURN(const auto result, pipeline_->Evaluate(std::min(feed.count(), 2), ends));
  return CheckResult(recipe_.options, result);
}

absl::StatusOr<module::Values> Trainee::Predict(const Batch& batch) {
  const AveragedWeights averaged(*states_, pipeline_->stack().parameters());
  const GeneratorGuard guard(recipe_.mesh.world().device());
  return pipeline_->Predict(ToValues(batch, recipe_.options));
}

void Trainee::AdoptAverages() {
  CopyAverages(*states_, pipeline_->stack().parameters());
  states_->Remove(kMovingAverage);
}

bool Trainee::HasParameters(const std::string& name) const {
  return std::ranges::any_of(names_, [&](const auto& it) { return IsWithin(it.first, name); });
}

void Trainee::SetTrainable(const std::string& name, bool trainable) {
  for (const auto& [alias, key] : names_) {
    const at::Tensor* parameter = pipeline_->stack().parameters().find(key);
    if (!IsWithin(alias, name) || parameter == nullptr || !parameter->defined()) continue;
    if (!parameter->is_floating_point() && !parameter->is_complex()) continue;
    parameter->requires_grad_(trainable);
    // A parameter that is frozen just before an update must not take part in that update.
    if (!trainable) parameter->mutable_grad().reset();
  }
}

}  // namespace baton::loop::internal
