// The examples of docs/job.md.
#include "baton/loop/job/job.h"

#include <torch/torch.h>

#include "absl/status/status_macros.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"
#include "baton/loop/job/reduce_on_plateau.h"

namespace baton {
namespace {

dist::Loss CrossEntropy(const module::Values& out) {
  const at::Tensor scores = out.positional[0], labels = out.named.at("label");
  return {.sum = at::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum),
          .weight = static_cast<double>(labels.numel()),
          .predictions = {{"guess", scores.argmax(1)}, {"label", labels}}};
}

loop::Metrics F1(const loop::Batch& all) {
  const at::Tensor guesses = all.at("guess"), labels = all.at("label");
  return {{"f1", (2 * (guesses * labels).sum() / (guesses.sum() + labels.sum())).item<double>()}};
}

class UnfreezeLater : public loop::Callback {
  absl::Status AfterStep(loop::Job& job, const loop::StepReport& report) override {
    return report.step == 10 ? job.SetTrainable("encoder", true) : absl::OkStatus();
  }
};

absl::Status AddCallbacks(loop::Job& job) {
  ABSL_RETURN_IF_ERROR(job.AddCallback("unfreeze", std::make_shared<UnfreezeLater>()));
  return job.AddCallback("plateau", std::make_shared<loop::ReduceOnPlateau>());
}

absl::Status OwnLoop(loop::Job& job, const loop::Data& training, const loop::Data& test) {
  ABSL_RETURN_IF_ERROR(job.Start(training));
  while (!job.done()) {
    ABSL_ASSIGN_OR_RETURN(const loop::StepReport report, job.Step());
    if (report.step % 10 != 0) continue;
    ABSL_ASSIGN_OR_RETURN(const loop::Evaluation evaluation, job.Evaluate(test));
    ABSL_RETURN_IF_ERROR(job.Log("test_f1", evaluation.metrics.at("f1")));
    ABSL_RETURN_IF_ERROR(job.Save());
  }
  return job.Finish();
}

TEST(JobDocsTest, TheExamplesRun) {
  const auto out = testing::NewFolder();
  testing::OnRanks(2, [&](const dist::World& world) {
    module::Layers layers;
    layers.Add("encoder", [] { return torch::nn::Linear(2, 8); });
    layers.Add("head", [] { return torch::nn::Linear(8, 2); });
    const auto sgd = [](const module::NamedTensors& parameters) {
      return std::make_unique<torch::optim::SGD>(parameters.values(), 0.5);
    };
    const at::Tensor x = at::arange(200.0).sin().view({100, 2});
    const auto data =
        loop::TensorData({{"input", x}, {"label", x.select(1, 0).gt(0).to(at::kLong)}});
    ASSERT_OK_AND_ASSIGN(
        auto job,
        loop::Job::Create(world, layers, CrossEntropy, sgd,
                          {.pipeline = 2, .steps = 20, .out = out, .compute_metrics = F1}));
    ASSERT_OK(AddCallbacks(job));
    ASSERT_OK(OwnLoop(job, data, data));
    EXPECT_GT(job.metrics().at("test_f1"), 0.9);
  });
  EXPECT_TRUE(std::filesystem::exists(out / "checkpoints/step-10"));
}

}  // namespace
}  // namespace baton
