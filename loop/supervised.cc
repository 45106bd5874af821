#include "baton/loop/supervised.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/Type.h>
#include <torch/cuda.h>
#include <torch/optim/adam.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <typeinfo>
#include <unordered_set>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/loop/histograms.h"
#include "baton/loop/modes.h"
#include "baton/module/internal/evaluation_mode.h"
#include "baton/module/internal/gradient_norm.h"

namespace baton::loop {
namespace {

using module::internal::Sum;
using module::internal::SumOfSquares;

// Unlike Python's, `parameters()` lists a shared weight once for each use.
std::vector<at::Tensor> DistinctParameters(const torch::nn::Module& model) {
  std::vector<at::Tensor> distinct;
  std::unordered_set<const void*> seen;
  for (const at::Tensor& parameter : model.parameters()) {
    if (seen.insert(parameter.unsafeGetTensorImpl()).second) distinct.push_back(parameter);
  }
  return distinct;
}

std::vector<at::Tensor> Gradients(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> gradients;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      if (parameter.grad().defined()) gradients.push_back(parameter.grad());
    }
  }
  return gradients;
}

absl::Status NotFinite(const std::string& what, int64_t step) {
  return absl::OutOfRangeError(
      absl::StrCat(what, " is not finite at step ", step,
                   ", so no update was made; check the data, or lower the learning rate"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Supervised>> Supervised::CreateErased(Tracker& tracker,
                                                                     torch::nn::Module& model,
                                                                     Forward forward,
                                                                     SupervisedOptions options) {
  if (options.accumulate < 1) return absl::InvalidArgumentError("accumulate must be at least 1");
  if (!(options.clip >= 0)) return absl::InvalidArgumentError("clip must be at least 0");
  if (!options.device) options.device = torch::cuda::is_available() ? c10::kCUDA : c10::kCPU;
  auto step = absl::WrapUnique(new Supervised(tracker, model, std::move(forward), options));
  ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("moving the model to ", options.device->str()),
                                    base::Catching([&] { model.to(*options.device); })));
  const auto make_optimizer = [&] {
    const std::vector<at::Tensor> parameters = DistinctParameters(model);
    step->optimizer_ = options.optimizer ? options.optimizer(parameters)
                                         : std::make_unique<torch::optim::Adam>(parameters);
  };
  ABSL_RETURN_IF_ERROR(base::Within("making the optimizer", base::Catching(make_optimizer)));
  if (step->optimizer_ == nullptr || step->optimizer_->param_groups().empty()) {
    return absl::InvalidArgumentError("the optimizer is null, or has no parameter groups");
  }
  ABSL_RETURN_IF_ERROR(base::Catching([&] { return step->Record(); }));
  if (options.all_activations) step->activation_hooks_ = LogActivations(tracker, model);
  if (options.hooks) step->activation_hooks_.push_back(LogActivations(tracker, *options.hooks));
  step->optimizer_->zero_grad();
  return step;
}

Supervised::Supervised(Tracker& tracker, torch::nn::Module& model, Forward forward,
                       SupervisedOptions options)
    : tracker_(tracker),
      model_(model),
      forward_(std::move(forward)),
      options_(std::move(options)) {}

absl::Status Supervised::Record() const {
  const torch::optim::Optimizer& optimizer = *optimizer_;
  return tracker_.Record("supervised", {{"model", model_.name()},
                                        {"device", device().str()},
                                        {"optimizer", c10::demangle(typeid(optimizer).name())},
                                        {"lr", optimizer.param_groups()[0].options().get_lr()},
                                        {"rate", static_cast<bool>(options_.rate)},
                                        {"accumulate", options_.accumulate},
                                        {"clip", options_.clip},
                                        {"check_finite", options_.check_finite},
                                        {"write_every", options_.write_every},
                                        {"activations_every", options_.activations_every},
                                        {"parameters_every", options_.parameters_every}});
}

TrainerOptions Supervised::Adapt(TrainerOptions options) {
  if (options.stop_every > 0) {
    options.stop_every = std::lcm(options.stop_every, options_.accumulate);
  }
  if (!options.reduce) options.reduce = options_.reduce;
  options.metrics.push_back(&epoch_loss_);
  if (options.sample) {
    options.sample = [this, sample = std::move(options.sample)] {
      const module::internal::EvaluationMode evaluating(model_);
      return sample();
    };
  }
  return options;
}

absl::Status Supervised::Step(const at::Tensor& input, const at::Tensor& target,
                              const BatchIndex& index) {
  if (!input.defined() || input.dim() == 0 || input.size(0) == 0) {
    return absl::InvalidArgumentError("the batch's input has no samples along a first dimension");
  }
  return base::Catching([&] {
    if (CurrentModes().train) {
      if (!model_.is_training()) model_.train();
      return Train(input, target, index);
    }
    const module::internal::EvaluationMode evaluating(model_);
    const bool due = options_.all_activations && index.is_interval(options_.activations_every);
    const ModeScope modes({.log_activations = CurrentModes().log_activations || due});
    const double labels = CountLabels(input, target);
    Evaluate(input, target, Weight(input.size(0), labels));
    return absl::OkStatus();
  });
}

double Supervised::CountLabels(const at::Tensor& input, const at::Tensor& target) {
  if (options_.weight) {
    const double weight = options_.weight(target);
    TORCH_CHECK(weight >= 0 && std::isfinite(weight), "the batch's weight is ", weight);
    WeighByLabels();
    return weight;
  }
  const bool has_labels =
      target.defined() && target.numel() > 0 && target.layout() == at::kStrided &&
      c10::isIntegralType(target.scalar_type(), /*includeBool=*/false) && target.is_signed();
  if (!has_labels) return static_cast<double>(input.size(0));
  constexpr int64_t kIgnored = -100;
  const auto labels = target.ne(kIgnored).sum().item<int64_t>();
  if (labels < target.numel()) WeighByLabels();
  return static_cast<double>(labels);
}

void Supervised::WeighByLabels() {
  if (std::exchange(by_labels_, true) || group_.samples == 0) return;
  group_.divisor *= group_.labels / static_cast<double>(group_.samples);
}

double Supervised::Weight(int64_t samples, double labels) const {
  return by_labels_ ? labels : static_cast<double>(samples);
}

at::Tensor Supervised::Evaluate(const at::Tensor& input, const at::Tensor& target, double weight) {
  // Only a copy towards a GPU may be left running.
  const auto moved = [&](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.to(device(), /*non_blocking=*/!device().is_cpu()) : tensor;
  };
  const auto timed = Time("model");
  std::vector<at::Tensor> outputs;
  at::Tensor loss =
      forward_(moved(input), moved(target), CurrentModes().log_activations ? &outputs : nullptr);
  TORCH_CHECK(loss.defined() && loss.numel() == 1,
              "the loss must be one number, the mean over the batch");
  AddActivations(tracker_, "model", outputs);
  // The mean over no labels is NaN, which no factor would remove from a sum.
  if (weight == 0) return at::zeros({}, loss.options()).requires_grad_(loss.requires_grad());
  tracker_.Add("loss", loss, weight);
  epoch_loss_.Add(loss, weight);
  return loss;
}

absl::Status Supervised::Train(const at::Tensor& input, const at::Tensor& target,
                               const BatchIndex& index) {
  const Modes outer = CurrentModes();
  group_.log_parameters |= outer.log_parameters || index.is_interval(options_.parameters_every);
  const ModeScope modes(
      {.train = true,
       .optimize = outer.optimize && index.is_interval(options_.accumulate),
       .log_activations = outer.log_activations || index.is_interval(options_.activations_every),
       .log_parameters = group_.log_parameters});
  const int64_t samples = input.size(0);
  if (!options_.reduce) tracker_.Advance(samples);
  const double labels = CountLabels(input, target);
  const double weight = Weight(samples, labels);
  const at::Tensor loss = Evaluate(input, target, weight);
  if (options_.check_finite) group_.loss_sum.Add(loss);

  if (CurrentModes().optimize) {
    const absl::StatusOr<double> all_weight = FinishGroup(loss, samples, labels);
    absl::Status status = all_weight.status();
    if (status.ok() && *all_weight > 0) {
      const auto timed = Time("optimizer");
      status = CheckAndClip();
      if (status.ok()) Update();
    }
    optimizer_->zero_grad();
    group_ = {};
    ABSL_RETURN_IF_ERROR(status);
  } else {
    // A guess at the group's weight, which is right if its batches are all alike.
    if (group_.labels == 0) {
      const int64_t batches =
          std::clamp<int64_t>(index.total - index.position, 1, options_.accumulate);
      group_.divisor = weight * static_cast<double>(batches);
    }
    const auto timed = Time("backward");
    if (weight > 0) loss.mul(weight / group_.divisor).backward();
    group_.labels += labels;
    group_.samples += samples;
  }
  return index.is_interval(options_.write_every) ? tracker_.Write() : absl::OkStatus();
}

absl::StatusOr<double> Supervised::FinishGroup(const at::Tensor& loss, int64_t samples,
                                               double labels) {
  // A rank that weighs by labels adds this flag to its count of replicas. Only if some rank does so
  // are the labels summed too.
  constexpr double kByLabels = 1 << 24;
  std::array<double, 2> sums = {static_cast<double>(group_.samples + samples),
                                by_labels_ ? 1 + kByLabels : 1};
  ABSL_RETURN_IF_ERROR(SumOverRanks(options_.reduce, absl::MakeSpan(sums)));
  const double all_samples = sums[0];
  const double replicas = std::fmod(sums[1], kByLabels);
  double all_weight = all_samples;
  if (sums[1] >= kByLabels) {
    WeighByLabels();
    all_weight = group_.labels + labels;
    ABSL_RETURN_IF_ERROR(SumOverRanks(options_.reduce, absl::MakeSpan(&all_weight, 1)));
  }
  if (options_.reduce) tracker_.Advance(static_cast<int64_t>(all_samples));
  if (all_weight == 0) return 0;
  // Averaging the gradients supplies the remaining division, by the number of replicas.
  const double divisor = all_weight / replicas;
  if (group_.labels > 0 && group_.divisor != divisor) {
    const c10::AutoGradMode no_grad(false);
    for (const at::Tensor& gradient : Gradients(*optimizer_))
      gradient.mul_(group_.divisor / divisor);
  }
  const at::Tensor share = loss.mul(Weight(samples, labels) / divisor);
  const auto timed = Time("backward");
  if (options_.backward) {
    ABSL_RETURN_IF_ERROR(options_.backward(share));
  } else {
    share.backward();
  }
  return all_weight;
}

absl::Status Supervised::CheckAndClip() {
  const c10::AutoGradMode no_grad(false);
  if (group_.log_parameters) AddParameters(tracker_, model_.named_parameters());
  if (!options_.check_finite && options_.clip == 0) return absl::OkStatus();
  const std::vector<at::Tensor> gradients = Gradients(*optimizer_);
  const at::Tensor norm = SumOfSquares(gradients).sqrt();
  Sum checked_norm;
  if (options_.check_finite) {
    checked_norm.Add(norm);
    Sum::Fetch({&group_.loss_sum, &checked_norm});
    if (!std::isfinite(group_.loss_sum.Read())) return NotFinite("the loss", tracker_.step());
  }
  if (gradients.empty()) return absl::OkStatus();

  tracker_.Add("grad_norm", norm);
  if (!std::isfinite(checked_norm.Read())) {
    for (const auto& parameter : model_.named_parameters()) {
      const at::Tensor& gradient = parameter->grad();
      if (gradient.defined() && !std::isfinite(SumOfSquares({gradient}).item<double>())) {
        return NotFinite("the gradient of " + parameter.key(), tracker_.step());
      }
    }
    return NotFinite("the gradient", tracker_.step());
  }
  if (options_.clip > 0) {
    const at::Tensor factor = module::internal::ClipFactor(norm, options_.clip);
    for (const at::Tensor& gradient : gradients) gradient.mul_(factor);
  }
  return absl::OkStatus();
}

std::optional<Section> Supervised::Time(std::string_view part) const {
  if (!options_.time_parts) return std::nullopt;
  return std::optional<Section>(std::in_place, tracker_, part);
}

void Supervised::Update() {
  if (options_.rate) {
    const double rate = options_.rate(tracker_.step());
    for (auto& group : optimizer_->param_groups()) group.options().set_lr(rate);
  }
  tracker_.Add("lr", optimizer_->param_groups()[0].options().get_lr());
  optimizer_->step();
}

}  // namespace baton::loop
