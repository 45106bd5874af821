// A program written against release ac80279: a job on a pipeline of two that stops and resumes.
#include "baton/loop/job/job.h"

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/dist/main.h"
#include "baton/serialization/open.h"

namespace baton {
namespace {

dist::Loss SquaredError(const module::Values& outputs) {
  const at::Tensor error = outputs.positional[0] - outputs.named.at("target");
  return {.sum = error.square().sum(), .weight = static_cast<double>(error.numel())};
}

loop::Batch Batches(int64_t /*step*/, int64_t begin, int64_t end) {
  const at::Tensor x = at::arange(4 * begin, 4 * end).view({-1, 4}).sin();
  return {{"input", x}, {"target", x.sum(1, /*keepdim=*/true)}};
}

absl::Status TrainUntil(int64_t steps, const dist::World& world, std::vector<double>& losses) {
  module::Layers layers;
  layers.Add("in", [] { return torch::nn::Linear(4, 32); });
  layers.Add("act", [] { return torch::nn::Tanh(); });
  layers.Add("out", [] { return torch::nn::Linear(32, 1); });
  const auto adamw = [](const module::NamedTensors& parameters) {
    return std::make_unique<torch::optim::AdamW>(parameters.values(), 0.01);
  };
  const auto record = [&](const loop::StepReport& report) {
    losses.push_back(report.loss);
    return absl::OkStatus();
  };
  const loop::JobOptions options = {
      .pipeline = 2,
      .steps = steps,
      .valid_batches = Batches,
      .valid_samples = 8,
      .out = std::filesystem::path(std::getenv("TEST_TMPDIR")) / "run",
      .save_every = 5,
      .callbacks = {record}};
  ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, layers, SquaredError, adamw, options));
  ABSL_RETURN_IF_ERROR(job.Run(Batches));
  ABSL_ASSIGN_OR_RETURN(const auto saved, serialization::Open(job.checkpoint()));
  if (job.step() != steps || !job.valid_loss() || saved.Find("model") == nullptr) {
    return absl::InternalError("the job did not finish, validate and save");
  }
  return absl::OkStatus();
}

absl::Status Train(const dist::World& world) {
  std::vector<double> losses;
  ABSL_RETURN_IF_ERROR(TrainUntil(10, world, losses));
  ABSL_RETURN_IF_ERROR(TrainUntil(40, world, losses));
  if (losses.size() != 40) return absl::InternalError("the job did not resume after step 10");
  return losses.back() < losses.front() / 10 ? absl::OkStatus()
                                             : absl::InternalError("the loss did not fall");
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  return baton::dist::Main(argc, argv, /*processes=*/2, {}, baton::Train);
}
