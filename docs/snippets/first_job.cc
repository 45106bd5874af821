#include <torch/torch.h>

#include "absl/status/status_macros.h"
#include "baton/dist/main.h"
#include "baton/loop/job/job.h"

namespace baton {

dist::Loss CrossEntropy(const module::Values& out) {
  const at::Tensor scores = out.positional[0], labels = out.named.at("label");
  return {.sum = at::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum),
          .weight = static_cast<double>(labels.numel()),
          .metrics = {{"accuracy", scores.argmax(1).eq(labels).sum()}}};
}

loop::Batch Points(int64_t count) {
  const at::Tensor x = at::randn({count, 2});
  return {{"input", x}, {"label", x.prod(1).gt(0).to(at::kLong)}};
}

absl::Status Train(const dist::World& world) {
  module::Layers layers;
  layers.Add("hidden", [] { return torch::nn::Linear(2, 64); });
  layers.Add("relu", [] { return torch::nn::ReLU(); });
  layers.Add("head", [] { return torch::nn::Linear(64, 2); });
  const auto adamw = [](const module::NamedTensors& parameters) {
    return std::make_unique<torch::optim::AdamW>(parameters.values(), 0.01);
  };
  torch::manual_seed(0);  // Every rank must have the same data.
  const loop::Data training = loop::TensorData(Points(512), /*shuffle_seed=*/1);
  const loop::Data validation = loop::TensorData(Points(128));

  const loop::JobOptions options = {
      .pipeline = 2, .out = "runs/a", .epochs = 50, .keep_best = "valid_accuracy", .patience = 3};
  ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, layers, CrossEntropy, adamw, options));
  ABSL_RETURN_IF_ERROR(job.Run(training, validation));
  return job.Export(job.folder() / "model.pt");
}

}  // namespace baton

int main(int argc, char** argv) {
  return baton::dist::Main(argc, argv, /*processes=*/4, {}, baton::Train);
}
