// A ready-made training step for a model, a loss and an optimizer, to run with a `Trainer`.
//
//   ABSL_ASSIGN_OR_RETURN(auto step, Supervised::Create(tracker, model, loss, {.accumulate = 4}));
//   auto trainer = step->MakeTrainer({.epochs = 10});
//   trainer.SetTrainingData(*loader);
//   return trainer.Run();
#ifndef BATON_LOOP_SUPERVISED_H_
#define BATON_LOOP_SUPERVISED_H_

#include <ATen/core/Tensor.h>
#include <torch/data/example.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/loop/metrics.h"
#include "baton/loop/rate.h"
#include "baton/loop/reduce.h"
#include "baton/loop/tracker.h"
#include "baton/loop/trainer.h"
#include "baton/module/hooks.h"
#include "baton/module/internal/sums.h"

namespace baton::loop {

// The `_every` options count training batches, as `BatchIndex::is_interval` does.
struct SupervisedOptions {
  // The device that the model and each batch are moved to. Default: CUDA if there is a GPU.
  std::optional<c10::Device> device;
  // Makes the optimizer from the model's parameters. Default: Adam with its own defaults, so with a
  // learning rate of 1e-3.
  std::function<std::unique_ptr<torch::optim::Optimizer>(std::vector<at::Tensor>)> optimizer;
  // The learning rate of all parameter groups, as a function of the global step, which counts
  // samples. Default: the optimizer's own learning rate.
  Rate rate;
  // The number of batches accumulated into each update. The gradient is that of the mean over all
  // their samples.
  int64_t accumulate = 1;
  // Clips the norm of all gradients together to this value. Default: 0, for no clipping.
  double clip = 0;
  // Makes a loss or gradient that is not finite an error, before it reaches the parameters. On a
  // GPU this waits for the device once in each update.
  bool check_finite = true;

  // How often to write the tracker's metrics.
  int64_t write_every = 10;
  // How often to add histograms of the model's outputs and, with `hooks`, of its layers' outputs.
  // Default: never.
  int64_t activations_every = 0;
  // How often to add histograms of parameters and gradients, which are taken at the next update.
  // Default: never.
  int64_t parameters_every = 0;
  // The layers to add histograms of. Default: `model->hooks()`, if the model has that method.
  std::optional<module::Hooks> hooks;

  // With several replicas, set both `backward` and `reduce`. `backward` replaces `loss.backward()`
  // for an update's last batch, and must leave the gradients averaged over the replicas.
  std::function<absl::Status(const at::Tensor& loss)> backward;
  Reduce reduce;

  // Returns the weight of a batch's mean loss relative to other batches. Default: the number of
  // samples, until an integer target has had a label of -100, and from then on the number of labels
  // other than -100. Counting labels waits for the target's device.
  std::function<double(const at::Tensor& target)> weight;

  // Whether `activations_every` also counts validation batches, and covers every hooked module
  // inside the model, under its path.
  bool all_activations = false;
  // Whether to track the host's time in each part of the step: "model/seconds", "backward/seconds"
  // and "optimizer/seconds".
  bool time_parts = false;
};

// Runs the forward pass, the backward pass and the optimizer. It tracks "loss" on this rank,
// "epoch_loss" over all ranks, "lr", and, with `clip` or `check_finite`, "grad_norm" before
// clipping.
class Supervised {
 public:
  // Moves `model` to the device, makes the optimizer, and records the options in the tracker.
  // `model` is a module holder or a shared pointer, whose `forward` takes a tensor and returns a
  // tensor, or a tuple or range of them. `loss(output, target)` returns the mean over the batch,
  // and is the place to feed metrics. The result shares ownership of `model`, and `tracker` must
  // outlive it.
  //
  // Errors: invalid argument if `accumulate` is below 1, `clip` is negative, or the optimizer is
  // null or has no parameter groups; internal if moving the model or making the optimizer throws;
  // those of `Tracker::Record`.
  template <typename Model, typename Loss>
  static absl::StatusOr<std::unique_ptr<Supervised>> Create(Tracker& tracker, Model model,
                                                            Loss loss,
                                                            SupervisedOptions options = {}) {
    if constexpr (requires { module::Hooks(model->hooks()); }) {
      if (!options.hooks) options.hooks = model->hooks();
    }
    auto forward = [model, loss](const at::Tensor& input, const at::Tensor& target,
                                 std::vector<at::Tensor>* outputs) mutable -> at::Tensor {
      const auto output = model->forward(input);
      if (outputs != nullptr) Collect(output, *outputs);
      return loss(output, target);
    };
    return CreateErased(tracker, *model, std::move(forward), std::move(options));
  }

  // Runs one batch, whose samples lie along the first dimension. With the mode `train`, it runs the
  // backward pass and advances the global step by the number of samples. With `optimize` too, it
  // updates the parameters every `accumulate` batches and after the epoch's last. Without `train`,
  // it only evaluates. It puts the model into training or evaluation mode to match. With `reduce`,
  // every rank must take part in each update, and the global step advances only at updates, by all
  // ranks' samples.
  //
  // Errors: invalid argument if `input` has no samples; out of range, with no update made, if
  // `check_finite` finds a loss or gradient that is not finite; internal if the model or the loss
  // throws, or the loss is not one number; those of `backward`, `reduce` and `Tracker::Write`.
  absl::Status Step(const at::Tensor& input, const at::Tensor& target, const BatchIndex& index);

  // Returns a trainer that runs `Step`. This object must outlive it. The trainer stops only between
  // updates, calls `sample` with the model in evaluation mode, and by default uses this object's
  // `reduce`. A `Batch` is a struct, pair or tuple of input and target.
  template <typename Batch = torch::data::Example<>>
  Trainer<Batch> MakeTrainer(TrainerOptions options = {}) {
    const auto step = [this](const Batch& batch, const BatchIndex& index) {
      const auto& [input, target] = batch;
      return Step(input, target, index);
    };
    return Trainer<Batch>(tracker_, step, Adapt(std::move(options)));
  }

  torch::optim::Optimizer& optimizer() { return *optimizer_; }
  c10::Device device() const { return *options_.device; }

 private:
  // Runs the model and returns the loss. The function keeps the model alive.
  using Forward = std::function<at::Tensor(const at::Tensor& input, const at::Tensor& target,
                                           std::vector<at::Tensor>* outputs)>;

  // The batches since the last update. Each one's loss was scaled by its weight over `divisor`.
  struct Group {
    int64_t samples = 0;
    double labels = 0;
    double divisor = 0;
    module::internal::Sum loss_sum;
    bool log_parameters = false;
  };

  template <typename Output>
  static void Collect(const Output& output, std::vector<at::Tensor>& tensors) {
    if constexpr (std::is_convertible_v<Output, at::Tensor>) {
      tensors.push_back(output);
    } else if constexpr (std::ranges::range<Output>) {
      for (const auto& part : output) Collect(part, tensors);
    } else if constexpr (requires { std::tuple_size<Output>::value; }) {
      std::apply([&](const auto&... parts) { (Collect(parts, tensors), ...); }, output);
    }
  }

  static absl::StatusOr<std::unique_ptr<Supervised>> CreateErased(Tracker& tracker,
                                                                  torch::nn::Module& model,
                                                                  Forward forward,
                                                                  SupervisedOptions options);
  Supervised(Tracker& tracker, torch::nn::Module& model, Forward forward,
             SupervisedOptions options);

  TrainerOptions Adapt(TrainerOptions options);
  absl::Status Record() const;
  absl::Status Train(const at::Tensor& input, const at::Tensor& target, const BatchIndex& index);
  // Returns the number of labels that are not ignored, or what `options_.weight` gives. Calls
  // `WeighByLabels` if a label is ignored or that option is set.
  double CountLabels(const at::Tensor& input, const at::Tensor& target);
  void WeighByLabels();
  double Weight(int64_t samples, double labels) const;
  at::Tensor Evaluate(const at::Tensor& input, const at::Tensor& target, double weight);
  // Runs the backward pass of the group's last batch. Returns the group's weight over all ranks.
  absl::StatusOr<double> FinishGroup(const at::Tensor& loss, int64_t samples, double labels);
  absl::Status CheckAndClip();
  void Update();
  std::optional<Section> Time(std::string_view part) const;

  Tracker& tracker_;
  torch::nn::Module& model_;
  Forward forward_;
  SupervisedOptions options_;
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
  std::vector<module::HookHandle> activation_hooks_;
  Mean epoch_loss_{"epoch_loss"};
  Group group_;
  bool by_labels_ = false;  // Whether a batch's weight counts labels rather than samples.
};

}  // namespace baton::loop

#endif  // BATON_LOOP_SUPERVISED_H_
