// The examples of docs/checkpoint.md.
#include <ATen/ATen.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include "baton/base/testing/testing.h"
#include "baton/checkpoint/method.h"
#include "baton/checkpoint/planner.h"
#include "baton/checkpoint/recompute.h"
#include "baton/checkpoint/saved_bytes.h"
#include "baton/checkpoint/segments.h"
#include "baton/checkpoint/wrapper.h"

namespace baton {
namespace {

struct Mlp : torch::nn::Module {
  at::Tensor forward(at::Tensor x, double scale = 1) {
    BATON_RECOMPUTE_IF(recompute, forward, x, scale);
    return down(at::gelu(up(x))) * scale;
  }

  bool recompute = true;
  torch::nn::Linear up = register_module("up", torch::nn::Linear(8, 32));
  torch::nn::Linear down = register_module("down", torch::nn::Linear(32, 8));
};

TEST(CheckpointPage, Function) {
  torch::nn::Linear up(8, 32), down(32, 8);
  auto mlp = [=](at::Tensor x, double p) mutable { return down(at::dropout(up(x), p, true)); };
  at::Tensor x = at::randn({4, 8});
  checkpoint::Recompute(mlp, x, 0.1).sum().backward();
  EXPECT_TRUE(up->weight.grad().defined());

  checkpoint::SavedBytesCounter counter;
  checkpoint::RecomputeWith({.mode = checkpoint::Mode::kSelective, .name = "mlp"}, mlp, x, 0.1);
  int64_t bytes = counter.bytes();  // The input and the output of `up`: 640.
  EXPECT_EQ(bytes, 640);
}

TEST(CheckpointPage, Forms) {
  const at::Tensor x = at::randn({4, 8});
  torch::nn::Sequential model(torch::nn::Linear(8, 8), torch::nn::Linear(8, 8));
  auto wrapped = checkpoint::Recomputed(torch::nn::Linear(8, 8));  // Still "weight" and "bias".
  at::Tensor y = checkpoint::RecomputeSegments(*model, 2, wrapped->forward(x));
  Mlp mlp;
  mlp.forward(y).sum().backward();
  EXPECT_TRUE(wrapped->named_parameters()["weight"].grad().defined());
}

TEST(CheckpointPage, Planner) {
  checkpoint::LayerCosts block = {.none = {.bytes = 1600},
                                  .selective = {.seconds = 0.1, .bytes = 900},
                                  .full = {.seconds = 1, .bytes = 100},
                                  .in_flight = 4};
  absl::StatusOr<checkpoint::Plan> plan =
      checkpoint::PlanRecomputation({block, block, block}, /*memory_budget=*/10'000);
  ASSERT_OK(plan);
  EXPECT_EQ(plan->peak_bytes, 4 * (900 + 900 + 100) + 1600);
}

}  // namespace
}  // namespace baton
