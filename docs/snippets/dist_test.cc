// The examples of docs/dist.md, docs/pipeline.md and docs/job.md.

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "absl/status/status_macros.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/data_parallel/data_parallel.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/dist/testing/ranks.h"

namespace baton {
namespace {

absl::Status SumRanks(const dist::World& world) {
  const at::Tensor total = at::full(3, world.rank(), world.device());
  ABSL_RETURN_IF_ERROR(world.group().AllReduce(total));
  return total.sum().item<int>() == 3 ? absl::OkStatus() : absl::InternalError("not 0 + 1");
}

absl::Status TrainReplicas(const dist::World& world, torch::nn::Linear model) {
  ABSL_ASSIGN_OR_RETURN(auto replicas, dist::DataParallel::Create(world.group(), *model));
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  for (int step = 0; step < 10; ++step) {
    optimizer.zero_grad();
    const at::Tensor loss = model(at::randn({16, 4})).square().mean();
    ABSL_RETURN_IF_ERROR(replicas->Backward(loss));
    optimizer.step();
  }
  return absl::OkStatus();
}

module::Layers MakeLayers() {
  module::Layers layers;
  layers.Add("in", [] { return torch::nn::Linear(4, 32); });
  layers.Add("act", [] { return torch::nn::Tanh(); });
  layers.Add("out", [] { return torch::nn::Linear(32, 1); });
  return layers;
}

dist::Loss SquaredError(const module::Values& outputs) {
  const at::Tensor error = outputs.positional[0] - outputs.named.at("target");
  return {.sum = error.square().sum(), .weight = static_cast<double>(error.numel())};
}

absl::Status TrainPipeline(const dist::World& world, const dist::Microbatches& load) {
  ABSL_ASSIGN_OR_RETURN(auto mesh, dist::Mesh::Create(world, /*pipeline=*/2));
  ABSL_ASSIGN_OR_RETURN(auto pipeline, dist::Pipeline::Create(mesh, MakeLayers(), SquaredError));
  torch::optim::AdamW optimizer(pipeline->stack().parameters().values());
  for (int step = 0; step < 10; ++step) {
    ABSL_RETURN_IF_ERROR(pipeline->Step(/*count=*/8, load, {.clip = 1}).status());
    optimizer.step();
  }
  return absl::OkStatus();
}

TEST(DistDocsTest, TheExamplesRun) {
  testing::OnRanks(2, [&](const dist::World& world) {
    EXPECT_OK(SumRanks(world));
    EXPECT_OK(TrainReplicas(world, torch::nn::Linear(4, 1)));
    EXPECT_OK(TrainPipeline(world, [](int /*index*/) {
      return module::Values{{at::ones({2, 4})}, {{"target", at::ones({2, 1})}}};
    }));
  });
}

}  // namespace
}  // namespace baton
