// A program written against release ac80279: the supervised step, whose result is saved and loaded.
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/linear.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/loop/supervised.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace baton {
namespace {

absl::Status Train(const std::filesystem::path& folder) {
  at::manual_seed(0);
  const at::Tensor points = at::randn({256, 2});
  const at::Tensor labels = points.sum(1).gt(0).to(at::kLong);
  std::vector<torch::data::Example<>> batches;
  for (const at::Tensor& rows : at::arange(256).split(16)) {
    batches.emplace_back(points.index({rows}), labels.index({rows}));
  }

  torch::nn::Linear model(2, 2);
  ABSL_ASSIGN_OR_RETURN(const auto tracker, loop::Tracker::Create({.folder = folder}));
  loop::Accuracy accuracy;
  const auto loss = [&](const at::Tensor& scores, const at::Tensor& targets) {
    accuracy.Add(scores, targets);
    return torch::nn::functional::cross_entropy(scores, targets);
  };
  ABSL_ASSIGN_OR_RETURN(
      const auto step,
      loop::Supervised::Create(
          *tracker, model, loss,
          {.device = c10::kCPU, .rate = [](int64_t /*step*/) { return 0.1; }, .accumulate = 2}));
  auto trainer = step->MakeTrainer({.epochs = 5, .metrics = {&accuracy}});
  trainer.SetTrainingData(std::move(batches));
  ABSL_RETURN_IF_ERROR(trainer.Run());

  ABSL_RETURN_IF_ERROR(serialization::Save(serialization::StateOf(*model), folder / "model.pt"));
  ABSL_ASSIGN_OR_RETURN(const auto saved, serialization::Open(folder / "model.pt"));
  torch::nn::Linear loaded(2, 2);
  ABSL_RETURN_IF_ERROR(serialization::Load(saved, *loaded).status());
  const bool learned = loaded(points).argmax(1).eq(labels).sum().item<int>() > 240;
  return learned ? absl::OkStatus() : absl::InternalError("the loaded model has not learned");
}

}  // namespace
}  // namespace baton

int main() {
  const absl::Status status = baton::Train(std::getenv("TEST_TMPDIR"));
  std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
