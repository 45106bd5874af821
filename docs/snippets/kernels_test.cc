// The examples of docs/kernels.md.
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/randint.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include "baton/kernels/adamw.h"
#include "baton/kernels/allocator.h"
#include "baton/kernels/cross_entropy.h"
#include "baton/kernels/embedding.h"
#include "baton/kernels/layer_norm.h"
#include "baton/kernels/linear.h"
#include "baton/kernels/threads.h"
#include "baton/module/gradient_sink.h"
#include "gtest/gtest.h"

namespace baton {
namespace {

TEST(KernelsPage, AModelGivesTheLossOfItsPlainForm) {
  const int local_rank = 0;
  const int local_size = 2;
  kernels::UseCachingAllocator();
  kernels::ShareThreads(local_rank, local_size);

  const at::Tensor tokens = at::randint(100, {4, 16}, at::kLong);
  const at::Tensor targets = at::randint(100, {4, 16}, at::kLong);

  torch::nn::Embedding table(100, 32);
  torch::nn::LayerNorm norm(torch::nn::LayerNormOptions({32}));
  torch::nn::Linear up(32, 128), down(128, 32);

  at::Tensor x = kernels::Embedding(table->weight, tokens);
  at::Tensor h = kernels::LayerNorm(x, norm->weight, norm->bias);
  h = kernels::Linear(h, up->weight, up->bias);
  x = x + kernels::GeluLinear(h, down->weight, down->bias);
  at::Tensor loss = kernels::LinearCrossEntropy(x, table->weight, targets);

  const at::Tensor plain = table(tokens) + down(at::gelu(up(norm(table(tokens))), "tanh"));
  const at::Tensor logits = plain.matmul(table->weight.t()).flatten(0, 1);
  EXPECT_TRUE(loss.allclose(at::cross_entropy_loss(logits, targets.flatten())));
  const at::Tensor before = table->weight.detach().clone();

  module::GradientSink sink(table->weight);  // Both uses of the table now add to one buffer.
  kernels::AdamW optimizer(table->parameters(), torch::optim::AdamWOptions(3e-4));
  loss.backward();
  optimizer.ScaleNextGradients(0.5);  // Clipping, without a pass of its own.
  optimizer.step();

  EXPECT_TRUE(table->weight.grad().is_same(sink.buffer()));
  EXPECT_FALSE(table->weight.equal(before));
}

}  // namespace
}  // namespace baton
