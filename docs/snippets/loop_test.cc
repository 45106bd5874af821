// The examples of docs/loop.md.
#include "baton/loop/loop.h"

#include <torch/torch.h>

#include "absl/status/status_macros.h"
#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/loop/modes.h"
#include "baton/loop/supervised.h"
#include "baton/loop/trainer.h"

namespace baton {
namespace {

using ::testing::HasSubstr;

absl::Status RunLoop(const std::filesystem::path& folder) {
  const auto train_one_step = [](int64_t step) { return torch::tensor(step); };
  ABSL_ASSIGN_OR_RETURN(const auto tracker, loop::Tracker::Create({.folder = folder}));
  loop::Loop steps(*tracker, {.count = 1000, .write_every = 10, .line_every = 500});
  for (const int64_t step : steps) {
    const loop::Namespace train(*tracker, "train");
    tracker->Add("loss", train_one_step(step));
  }
  return steps.status();  // Cancelled after Ctrl-C.
}

absl::Status RunSupervised(const std::filesystem::path& folder) {
  const std::vector<torch::data::Example<>> batches(3,
                                                    {torch::ones({2, 4}), torch::tensor({1, 2})});
  const auto& training_loader = batches;
  const auto& validation_loader = batches;
  torch::nn::Linear model(4, 3);

  ABSL_ASSIGN_OR_RETURN(const auto tracker, loop::Tracker::Create({.folder = folder}));
  loop::Accuracy accuracy;
  const auto loss = [&](const at::Tensor& scores, const at::Tensor& labels) {
    accuracy.Add(scores, labels);
    return torch::nn::functional::cross_entropy(scores, labels);
  };
  ABSL_ASSIGN_OR_RETURN(const auto step,
                        loop::Supervised::Create(*tracker, model, loss, {.accumulate = 2}));
  auto trainer = step->MakeTrainer({.epochs = 5, .metrics = {&accuracy}});
  trainer.SetTrainingData(training_loader);
  trainer.SetValidationData(validation_loader);
  return trainer.Run();
}

absl::Status RunOwnStep(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const auto tracker, loop::Tracker::Create({.folder = folder}));
  torch::nn::Linear autoencoder(4, 4);
  torch::optim::SGD optimizer(autoencoder->parameters(), 0.01);
  const std::vector<at::Tensor> batches(5, torch::ones({2, 4}));

  const auto step = [&](const at::Tensor& batch, const loop::BatchIndex& index) {
    const at::Tensor loss = torch::mse_loss(autoencoder(batch), batch);
    tracker->Add("loss", loss);
    if (loop::CurrentModes().train) {
      tracker->Advance(batch.size(0));
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    }
    return index.is_interval(100) ? tracker->Write() : absl::OkStatus();
  };
  loop::Trainer<at::Tensor> trainer(*tracker, step, {.epochs = 2, .inner_iterations = 4});
  trainer.SetTrainingData(batches);
  return trainer.Run();
}

TEST(LoopDocs, ExamplesRun) {
  const std::filesystem::path folder = testing::NewFolder();
  const auto metrics = [&] { return *base::ReadFile(folder / "metrics.jsonl"); };
  ASSERT_OK(RunLoop(folder));
  EXPECT_THAT(metrics(), HasSubstr(R"({"step":10,"train/loss":5.5})"));
  ASSERT_OK(RunSupervised(folder));
  EXPECT_THAT(metrics(), HasSubstr(R"({"step":30,"epoch":5,"train/accuracy")"));
  ASSERT_OK(RunOwnStep(folder));
  EXPECT_THAT(metrics(), HasSubstr(R"({"step":20,"epoch":2})"));
}

}  // namespace
}  // namespace baton
