#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/silu.h>

#include <memory>
#include <vector>

#include "baton/checkpoint/recompute.h"
#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/linear.h"
#include "baton/nn/norm.h"
#include "baton/tools/testing/device_under_test.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace baton::nn {
namespace {

using ::baton::testing::DeviceUnderTest;

TEST(Attention, TheCacheGivesWhatOnePassDoes) {
  for (const int64_t window : {0, 1, 4}) {
    Attention attention(
        {.heads = 6, .kv_heads = 2, .frequencies = at::rand({4}), .window = window});
    const at::Tensor qkv = at::randn({1, 20, 80}, DeviceUnderTest());
    const at::Tensor whole = attention.forward(qkv, at::empty({0}));

    attention.KeepCached(0);
    attention.forward(at::randn({1, 3, 80}, DeviceUnderTest()), {});
    attention.KeepCached(0);
    std::vector<at::Tensor> parts;
    for (const at::Tensor& part : qkv.split_with_sizes({2, 1, 6, 1, 1, 9}, 1)) {
      parts.push_back(attention.forward(part, {}));
    }
    EXPECT_TRUE(at::cat(parts, 1).allclose(whole, 1e-4, 1e-5)) << window;

    attention.KeepCached(7);
    EXPECT_TRUE(attention.forward(qkv.slice(1, 7), {}).allclose(whole.slice(1, 7), 1e-4, 1e-5));
    EXPECT_ANY_THROW(attention.KeepCached(21));
  }
}

TEST(Linear, LoraStartsAsNoChangeAndDropsOnlyItsOwnInput) {
  Linear linear(40, 3, {.bias = true, .deviation = 1});
  linear.to(DeviceUnderTest());
  const at::Tensor x = at::randn({4000, 80}).to(DeviceUnderTest());
  const at::Tensor input = at::silu(x.slice(1, 0, 40)) * x.slice(1, 40);
  const at::Tensor base = linear.forward(x, Activation::kSwiGlu);
  linear.AddLora({.rank = 40, .scale = 3, .dropout = 0.25});
  EXPECT_TRUE(linear.forward(x, Activation::kSwiGlu).allclose(base, 1e-4, 1e-4));

  // The adapter then passes the first three inputs on, so its dropout mask can be read.
  const auto parameters = linear.named_parameters();
  EXPECT_LE(parameters["lora_A"].abs().max().item<double>(), 1 / std::sqrt(40));
  parameters["lora_A"].detach().copy_(at::eye(40));
  parameters["lora_B"].detach().copy_(at::eye(3, 40));
  const at::Tensor passed = 3 * input.slice(1, 0, 3);
  const at::Tensor added = linear.forward(x, Activation::kSwiGlu) - base;
  const at::Tensor kept = added.isclose(passed / 0.75, 1e-3, 1e-4);
  EXPECT_TRUE(kept.logical_or(added.abs() < 1e-4).all().item<bool>());
  EXPECT_NEAR(kept.to(at::kFloat).mean().item<double>(), 0.75, 0.03);

  EXPECT_FALSE((linear.forward(x, Activation::kSwiGlu) - base).allclose(added, 1e-3, 1e-3));
  EXPECT_ANY_THROW(Linear(2, 2).AddLora({.rank = 1, .dropout = 1.5}));

  linear.eval();
  EXPECT_TRUE(linear.forward(x, Activation::kSwiGlu).allclose(base + passed, 1e-4, 1e-4));
}

TEST(Embedding, ThePaddingRowIsZeroAndGetsNoGradient) {
  const Embedding embedding(3, 2, {.padding_index = 1});
  const at::Tensor rows = embedding.forward(at::arange(3));
  EXPECT_TRUE(rows.ne(0).all(1).equal(at::arange(3).ne(1)));
  rows.sum().backward();
  EXPECT_TRUE(embedding.parameters()[0].grad().sum(1).equal(at::tensor({2.F, 0.F, 2.F})));
  EXPECT_ANY_THROW(Embedding(3, 2, {.padding_index = 3}));
}

TEST(Norm, RecomputationNoticesThatABranchHasChanged) {
  const RmsNorm norm(9, 1e-5);
  const at::Tensor previous = at::randn({3, 9});
  const auto branch = [&](at::Tensor stream) { return norm.Branch(stream, previous).sin().sum(); };
  const at::Tensor y = checkpoint::Recompute(branch, at::randn({3, 9}).requires_grad_());
  previous.add_(1);
  EXPECT_THAT([&] { y.backward(); },
              ::testing::ThrowsMessage<std::exception>(::testing::HasSubstr("that it reads")));
}

}  // namespace
}  // namespace baton::nn
