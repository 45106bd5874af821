#include "baton/loop/supervised.h"

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/loss.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>
#include <torch/types.h>

#include <cmath>
#include <csignal>

#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/loop/modes.h"
#include "baton/loop/signals.h"
#include "baton/module/hooked.h"

namespace baton::loop {
namespace {

namespace nn = torch::nn;
using ::baton::testing::Fails;
using ::testing::HasSubstr;
using ::testing::Not;
using Batch = torch::data::Example<>;

std::unique_ptr<torch::optim::Optimizer> Sgd(const std::vector<at::Tensor>& parameters) {
  return std::make_unique<torch::optim::SGD>(parameters, 0.1);
}

struct Pair : nn::Module {
  template <typename Layer>
  Pair(const Layer& first, const Layer& second) : layers(first, second) {
    register_module("layers", layers);
  }
  at::Tensor forward(const at::Tensor& x) { return layers->forward(x); }

  nn::Sequential layers;
};

class Supervising : public ::testing::Test {
 protected:
  std::vector<Batch> Split(const std::vector<int64_t>& sizes) const {
    std::vector<Batch> batches;
    batches.reserve(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      batches.emplace_back(x_.split_with_sizes(sizes)[i], y_.split_with_sizes(sizes)[i]);
    }
    return batches;
  }

  // The same update, written out by hand on the whole of `batch`.
  void UpdateReference(const Batch& batch, double rate, double clip = INFINITY) {
    reference_->zero_grad();
    torch::mse_loss(reference_(batch.data), batch.target).backward();
    nn::utils::clip_grad_norm_(reference_->parameters(), clip);
    for (const at::Tensor& p : reference_->parameters()) p.detach().sub_(p.grad(), rate);
  }

  bool MatchesReference() const {
    return model_->weight.allclose(reference_->weight, 1e-5, 1e-6) &&
           model_->bias.allclose(reference_->bias, 1e-5, 1e-6);
  }

  std::string Read(const char* name) const { return *base::ReadFile(folder_ / name); }

  const std::filesystem::path folder_ = testing::NewFolder();
  std::unique_ptr<Tracker> tracker_ = *Tracker::Create({.folder = folder_, .console = false});
  const at::Tensor x_ = torch::randn({17, 3});
  const at::Tensor y_ = torch::randn({17, 2});
  nn::Linear model_{3, 2};
  nn::Linear reference_{std::dynamic_pointer_cast<nn::LinearImpl>(model_->clone())};
};

TEST_F(Supervising, AccumulatesAsOneLargeBatchWouldAlsoInAShortLastGroup) {
  const Rate rate = [](int64_t step) { return 0.01 * static_cast<double>(step); };
  ASSERT_OK_AND_ASSIGN(
      auto step,
      Supervised::Create(*tracker_, model_, nn::MSELoss(),
                         {.device = c10::kCPU, .optimizer = Sgd, .rate = rate, .accumulate = 3}));
  auto trainer = step->MakeTrainer({.inner_iterations = 2});
  trainer.SetTrainingData(Split({4, 4, 4, 4, 1}));
  trainer.SetValidationData(Split({10, 7}));
  ASSERT_OK(trainer.Run());
  UpdateReference(Split({12, 5})[0], 0.12);
  UpdateReference(Split({12, 5})[1], 0.17);
  EXPECT_TRUE(MatchesReference());
  EXPECT_EQ(tracker_->step(), 17);
  EXPECT_THAT(Read("options.json"), HasSubstr(R"("accumulate": 3)"));
  EXPECT_THAT(Read("metrics.jsonl"), HasSubstr("valid/epoch_loss"));
}

TEST_F(Supervising, WeighsReplicasByTheirSamplesAndClips) {
  const std::vector<Batch> batches = Split({3, 2, 12});
  // The other replica has the 12 samples.
  const Reduce reduce = [](const at::Tensor& samples_and_ranks) {
    samples_and_ranks.add_(torch::tensor({12, 1}));
    return absl::OkStatus();
  };
  const auto backward = [&](const at::Tensor& loss) {
    (loss + torch::mse_loss(model_(batches[2].data), batches[2].target) * 12 / 8.5).backward();
    for (const at::Tensor& p : model_->parameters()) p.grad().div_(2);
    return absl::OkStatus();
  };
  for (const double clip : {1e9, 0.01}) {
    const SupervisedOptions options{.device = c10::kCPU,
                                    .optimizer = Sgd,
                                    .accumulate = 2,
                                    .clip = clip,
                                    .backward = backward,
                                    .reduce = reduce};
    ASSERT_OK_AND_ASSIGN(auto step, Supervised::Create(*tracker_, model_, nn::MSELoss(), options));
    for (const int i : {0, 1}) ASSERT_OK(step->Step(batches[i].data, batches[i].target, {i, 2}));
    UpdateReference({x_, y_}, 0.1, clip);
    EXPECT_TRUE(MatchesReference());
  }
  EXPECT_EQ(tracker_->step(), 34);
}

TEST_F(Supervising, SwitchesTheModelAndStopsOnlyBetweenUpdates) {
  nn::BatchNorm1d norm(3);
  const auto loss = [&](const at::Tensor& output, const at::Tensor& /*target*/) {
    EXPECT_EQ(norm->is_training(), CurrentModes().train);
    if (tracker_->step() == 4) raise(SIGINT);
    return output.square().mean();
  };
  ASSERT_OK_AND_ASSIGN(auto step, Supervised::Create(*tracker_, norm, loss, {.accumulate = 2}));
  EXPECT_NE(dynamic_cast<torch::optim::Adam*>(&step->optimizer()), nullptr);
  auto trainer = step->MakeTrainer({.sample = [&] {
    EXPECT_FALSE(norm->is_training());
    return absl::OkStatus();
  }});
  trainer.SetTrainingData(Split({4, 4, 9}));
  trainer.SetValidationData(Split({17}));
  EXPECT_EQ(base::ExitCode(trainer.Run()), 130);
  EXPECT_EQ(tracker_->step(), 8);
  ASSERT_OK(trainer.Run());
  EXPECT_EQ(norm->num_batches_tracked.item<int64_t>(), 3);
}

TEST_F(Supervising, UpdatesAndClipsASharedWeightOnce) {
  const nn::Linear shared(3, 3);
  const nn::Linear copy(std::dynamic_pointer_cast<nn::LinearImpl>(shared->clone()));
  const auto twice = std::make_shared<Pair>(shared, shared);
  ASSERT_OK_AND_ASSIGN(auto step,
                       Supervised::Create(*tracker_, twice, nn::MSELoss(),
                                          {.device = c10::kCPU, .optimizer = Sgd, .clip = 0.1}));
  ASSERT_OK(step->Step(x_, x_, {}));
  torch::mse_loss(Pair(copy, copy).forward(x_), x_).backward();
  ASSERT_GT(nn::utils::clip_grad_norm_(copy->parameters(), 0.1), 0.1);
  EXPECT_TRUE(shared->weight.allclose(copy->weight - 0.1 * copy->weight.grad(), 1e-5, 1e-6));
}

TEST_F(Supervising, APartInEvaluationModeStaysInIt) {
  nn::BatchNorm1d frozen(3);
  const nn::BatchNorm1d learning(3);
  frozen->eval();
  const auto loss = [](const at::Tensor& output, const at::Tensor&) { return output.mean(); };
  ASSERT_OK_AND_ASSIGN(auto step,
                       Supervised::Create(*tracker_, std::make_shared<Pair>(frozen, learning), loss,
                                          {.device = c10::kCPU}));
  auto trainer = step->MakeTrainer({.epochs = 3, .sample = [] { return absl::OkStatus(); }});
  trainer.SetTrainingData(Split({10, 7}));
  trainer.SetValidationData(Split({17}));
  ASSERT_OK(trainer.Run());
  EXPECT_EQ(frozen->num_batches_tracked.item<int64_t>(), 0);
  EXPECT_EQ(learning->num_batches_tracked.item<int64_t>(), 6);
}

TEST_F(Supervising, NeverAppliesWhatIsNotFinite) {
  const auto root = [](const at::Tensor& output, const at::Tensor& target) {
    return (output * target).sqrt().mean();
  };
  ASSERT_OK_AND_ASSIGN(auto step,
                       Supervised::Create(*tracker_, model_, root, {.device = c10::kCPU}));
  EXPECT_THAT(step->Step(x_, y_ * NAN, {}), Fails("the loss is not finite at step 17"));
  EXPECT_THAT(step->Step(x_, y_ * 0, {}), Fails("gradient of weight is not finite at step 34"));
  EXPECT_THAT(step->Step(x_.slice(0, 0, 0), y_, {}), Fails("no samples"));
  EXPECT_THAT(step->Step(y_, y_, {}), Fails("shapes"));
  EXPECT_TRUE(model_->weight.equal(reference_->weight));
  EXPECT_THAT(Supervised::Create(*tracker_, model_, root, {.accumulate = 0}), Fails("accumulate"));
}

struct TwoHeads : nn::Module {
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& x) {
    const at::Tensor y = body->forward(x);
    return {y, y.exp()};
  }
  module::Hooks& hooks() { return body->hooks(); }

  std::shared_ptr<module::HookedSequential> body =
      register_module("body", module::WithLayerHooks(nn::Sequential(nn::Linear(3, 2), nn::Tanh())));
};

TEST_F(Supervising, LogsActivationsAndParametersAtTheirIntervals) {
  const auto loss = [](const auto& heads, const at::Tensor&) { return std::get<1>(heads).mean(); };
  ASSERT_OK_AND_ASSIGN(
      auto step,
      Supervised::Create(
          *tracker_, std::make_shared<TwoHeads>(), loss,
          {.accumulate = 4, .write_every = 1, .activations_every = 2, .parameters_every = 3}));
  const auto lines_after = [&](int64_t position) {
    EXPECT_OK(step->Step(x_, y_, {position, 100}));
    return Read("metrics.jsonl");
  };
  EXPECT_THAT(lines_after(0), Not(HasSubstr("activations")));
  const std::string second = lines_after(1);
  for (const char* name : {"0", "1", "model/0", "model/1"}) {
    EXPECT_THAT(second, HasSubstr("activations/" + std::string(name) + ":mean"));
  }
  EXPECT_THAT(lines_after(2), Not(HasSubstr("parameters")));
  EXPECT_THAT(lines_after(3), ::testing::AllOf(HasSubstr("parameters/body.0.bias:std"),
                                               HasSubstr("gradients/body.0.bias:std")));
}

TEST_F(Supervising, LogsNestedModulesValidationAndTimesOnRequest) {
  const auto inner = module::WithLayerHooks(nn::Sequential(nn::Linear(3, 2), nn::Tanh()));
  struct Outer : nn::Module {
    explicit Outer(const std::shared_ptr<module::HookedSequential>& inner)
        : body(register_module("body", module::WithHooks("unused", inner))) {}
    at::Tensor forward(const at::Tensor& x) const { return body->forward(x); }
    std::shared_ptr<module::Hooked<module::HookedSequential>> body;
  };
  for (const bool on : {false, true}) {
    ASSERT_OK_AND_ASSIGN(
        auto step,
        Supervised::Create(*tracker_, std::make_shared<Outer>(inner), nn::MSELoss(),
                           {.activations_every = 1, .all_activations = on, .time_parts = on}));
    auto trainer = step->MakeTrainer({.epochs = 1});
    trainer.SetTrainingData(Split({17}));
    trainer.SetValidationData(Split({17}));
    ASSERT_OK(trainer.Run());
    for (const char* name :
         {"train/activations/body:mean", "train/activations/body.1:mean",
          "valid/activations/body.0:mean", "valid/activations/model:mean", "train/model/seconds",
          "train/backward/seconds", "train/optimizer/seconds"}) {
      EXPECT_EQ(Read("metrics.jsonl").find(name) != std::string::npos, on) << name;
    }
  }
}

TEST_F(Supervising, WhatWasWrittenIsOnDiskWhenASecondSignalKills) {
  const auto train = [&] {
    const StopSignals signals;
    tracker_->Add("last_words", 1);
    tracker_->Write().IgnoreError();
    raise(SIGINT);
    raise(SIGINT);
  };
  EXPECT_EXIT(train(), ::testing::KilledBySignal(SIGINT), "");
  EXPECT_THAT(Read("metrics.jsonl"), HasSubstr("last_words"));
  const std::filesystem::directory_iterator events(folder_ / "tensorboard");
  EXPECT_THAT(*base::ReadFile(events->path()), HasSubstr("last_words"));
}

TEST_F(Supervising, PaddingDoesNotChangeWhatALabelWeighs) {
  const nn::Conv1d model(1, 2, 1);
  for (const at::Tensor& parameter : model->parameters()) parameter.detach().zero_();
  ASSERT_OK_AND_ASSIGN(
      auto step, Supervised::Create(*tracker_, model, nn::CrossEntropyLoss(),
                                    {.device = c10::kCPU, .optimizer = Sgd, .accumulate = 2}));
  const at::Tensor padded = torch::full({2, 50}, -100, at::kLong);
  padded.select(1, 0).fill_(1);
  auto trainer = step->MakeTrainer();
  trainer.SetTrainingData(
      std::vector<Batch>{{torch::ones({2, 1, 4}), torch::zeros({2, 4}, at::kLong)},
                         {torch::ones({2, 1, 50}), padded}});
  ASSERT_OK(trainer.Run());
  // Eight labels pull one way by a half, and two the other.
  EXPECT_NEAR(model->weight[0].item<double>(), 0.1 * 0.5 * (8 - 2) / 10, 1e-7);
}

TEST_F(Supervising, AnIgnoredLabelWeighsNothing) {
  const auto first_weight = [&](const std::vector<int64_t>& first,
                                const std::vector<int64_t>& second, SupervisedOptions options) {
    const nn::Linear model(1, 2);
    for (const at::Tensor& parameter : model->parameters()) parameter.detach().zero_();
    options.device = c10::kCPU;
    options.optimizer = Sgd;
    options.accumulate = 2;
    const auto step = Supervised::Create(*tracker_, model, nn::CrossEntropyLoss(), options).value();
    auto trainer = step->MakeTrainer();
    trainer.SetTrainingData(std::vector<Batch>{{torch::ones({4, 1}), torch::tensor(first)},
                                               {torch::ones({4, 1}), torch::tensor(second)}});
    EXPECT_OK(trainer.Run());
    return model->weight[0].item<double>();
  };
  const std::vector<int64_t> zeros(4, 0), ignored(4, -100), one = {1, -100, -100, -100};
  // Each label pulls by a half, one way or the other, at a learning rate of 0.1.
  EXPECT_NEAR(first_weight(zeros, one, {}), 0.03, 1e-7);
  EXPECT_NEAR(first_weight(zeros, ignored, {}), 0.05, 1e-7);
  EXPECT_NEAR(first_weight(ignored, one, {}), -0.05, 1e-7);
  EXPECT_EQ(first_weight(ignored, ignored, {}), 0);
  EXPECT_NEAR(first_weight(zeros, one, {.weight = [](const at::Tensor&) { return 1.0; }}), 0, 1e-7);
}

}  // namespace
}  // namespace baton::loop
