// What the plan splits, and the loss over a split vocabulary. //lm:layouts_test trains.
#include "baton/nn/internal/tensor_parallel.h"

#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <barrier>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "baton/kernels/cross_entropy.h"
#include "baton/module/stack.h"
#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/internal/share.h"
#include "baton/nn/linear.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace baton::nn::internal {
namespace {

using module::internal::TensorPeers;
using module::internal::TensorSlices;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::Key;

struct Block : torch::nn::Module {
  using Body = std::function<at::Tensor(const Block&, const at::Tensor&)>;

  explicit Block(Body run) : body(std::move(run)) {}

  at::Tensor forward(const at::Tensor& x) const { return body(*this, x); }

  std::shared_ptr<Linear> Add(const char* name, int64_t in, int64_t out) {
    return register_module(name, std::make_shared<Linear>(in, out));
  }

  Body body;
  std::shared_ptr<Linear> qkv = Add("qkv", 8, 24), mix = Add("mix", 12, 8);
  std::shared_ptr<Linear> up = Add("up", 8, 5), down = Add("down", 5, 8);
  std::shared_ptr<Attention> attention = register_module(
      "attention", std::make_shared<Attention>(AttentionOptions{.heads = 6, .kv_heads = 3}));
};

module::Layers OneBlock(const Block::Body& body) {
  return module::Layers().Add("block", [body] { return std::make_shared<Block>(body); });
}

TensorPlan Plan(const module::Layers& layers) {
  return PlanTensorSplit(layers, {.positional = {at::zeros({1, 1, 8})}}).value();
}

// What the second of two peers holds of layer 0.
TensorSlices Slices(const module::Layers& layers, const TensorPlan& plan) {
  const module::Stack stack = module::Stack::Create(layers).value();
  return plan.split.split(layers.name(0), *stack.module(0), {.rank = 1, .size = 2});
}

at::Tensor Mlp(const Block& block, const at::Tensor& x) {
  return block.down->forward(block.up->forward(x), Activation::kGelu);
}

TEST(TensorPlan, SplitsAFusedProjectionByWholeGroupsOfHeads) {
  const module::Layers layers = OneBlock([](const Block& block, const at::Tensor& x) {
    return Mlp(block, block.mix->forward(block.attention->forward(block.qkv->forward(x), {})));
  });
  const TensorPlan plan = Plan(layers);
  EXPECT_EQ(plan.split.most, 3);
  EXPECT_EQ(plan.split.limit, "the model has 3 key/value heads");
  EXPECT_EQ(plan.split_weights, 8 * (24 + 12 + 5 + 5));

  TensorSlices slices = Slices(layers, plan);
  EXPECT_THAT(slices["qkv.weight"].ranges,
              ElementsAre(FieldsAre(8, 4), FieldsAre(16, 2), FieldsAre(22, 2)));
  EXPECT_THAT(slices["mix.weight"].ranges, ElementsAre(FieldsAre(8, 4)));
  EXPECT_EQ(slices["mix.weight"].dim, 1);
  EXPECT_THAT(slices["up.weight"].ranges, ElementsAre(FieldsAre(3, 2)));
}

TEST(TensorPlan, KeepsWholeWhatTheModelsOwnCodeCanSee) {
  const module::Layers plain = OneBlock(Mlp);
  EXPECT_THAT(Slices(plain, Plan(plain)), ElementsAre(Key("down.weight"), Key("up.weight")));

  const std::vector<Block::Body> bodies = {
      [](const Block& b, const at::Tensor& x) {
        return b.down->forward(b.up->forward(x).softmax(2));
      },
      [](const Block& b, const at::Tensor& x) {
        const at::Tensor hidden = b.up->forward(x);
        return b.down->forward(hidden).mul(hidden.detach().max());
      },
      [](const Block& b, const at::Tensor& x) { return Mlp(b, x).add(b.up->forward(x).sum()); },
      [](const Block& b, const at::Tensor& x) {
        return Mlp(b, x).add(b.up->parameters()[0].norm());
      },
  };
  for (const Block::Body& body : bodies) {
    const module::Layers layers = OneBlock(body);
    const TensorPlan plan = Plan(layers);
    EXPECT_THAT(Slices(layers, plan), IsEmpty());
    EXPECT_EQ(plan.split.most, 1);
    EXPECT_EQ(plan.split.limit, "the model has no nn modules that can be split");
  }
}

TEST(TensorPlan, KeepsATableWholeIfItIsTiedToAnotherKindOfModule) {
  const auto split_weights = [](const auto& make_head, const module::LayerOptions& options) {
    module::Layers layers;
    layers.Add("embed", [] { return std::make_shared<Embedding>(7, 4); });
    layers.Add("head", make_head, options).Tie("embed.weight", "head.weight");
    const at::Tensor token = at::zeros({1, 1}, at::kLong);
    return PlanTensorSplit(layers, {{token}, {{"target", token}}}).value().split_weights;
  };
  const auto head = [] { return std::make_shared<Head>(4, 7, std::make_shared<RmsNorm>(4, 1e-5)); };
  EXPECT_EQ(split_weights(head, {.reads = {"target"}}), 28);
  struct OwnHead : torch::nn::Module {
    at::Tensor forward(const at::Tensor& x) const { return x.matmul(weight.t()); }
    at::Tensor weight = register_parameter("weight", at::zeros({7, 4}));
  };
  EXPECT_EQ(split_weights([] { return std::make_shared<OwnHead>(); }, {}), 0);
}

// Runs `body` on a thread for each peer. They can gather.
void OnPeers(int size, const std::function<void(const TensorPeers&)>& body) {
  std::barrier all_here(size);
  std::vector<at::Tensor> offered(size);
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    const auto gather = [&, rank](const at::Tensor& all, const at::Tensor& own) {
      offered[rank] = own;
      all_here.arrive_and_wait();
      all.copy_(at::stack(offered));
      all_here.arrive_and_wait();
    };
    threads.emplace_back(body, TensorPeers{.rank = rank, .size = size, .gather = gather});
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(SlicedCrossEntropy, MatchesTheWholeVocabularyWholeAndInChunks) {
  constexpr int kPeers = 3;
  constexpr int64_t kClasses = 41;
  // In fp64 the softmax is ATen's, as on a GPU.
  for (const auto& [type, chunk] :
       {std::pair(at::kFloat, 0), {at::kFloat, 7}, {at::kDouble, 0}, {at::kDouble, 7}}) {
    // These logits would overflow a plain exponential in fp32.
    const at::Tensor x = at::randn({2, 25, 6}, type).mul(30).requires_grad_();
    const at::Tensor weight = at::randn({kClasses, 6}, type).requires_grad_();
    const at::Tensor drawn = at::randint(kClasses, {2, 25}, at::kLong);
    const at::Tensor target = drawn.masked_fill(drawn.remainder(5).eq(2), -100);
    const at::Tensor expected = kernels::LinearCrossEntropy(x, weight, target, {.mean = false});
    expected.backward();

    std::vector<at::Tensor> input_gradients(kPeers);
    OnPeers(kPeers, [&, chunk = chunk](const TensorPeers& peers) {
      const auto [first, size] = EvenRun(kClasses, kPeers, peers.rank);
      const at::Tensor input = x.detach().requires_grad_();
      const at::Tensor rows = weight.detach().narrow(0, first, size).clone().requires_grad_();
      const at::Tensor loss = kernels::internal::SlicedCrossEntropy(
          input, rows, target, {&peers, first, kClasses}, chunk);
      loss.backward();
      EXPECT_TRUE(loss.allclose(expected, 1e-5));
      EXPECT_TRUE(rows.grad().allclose(weight.grad().narrow(0, first, size), 1e-4, 2e-3));
      input_gradients[peers.rank] = input.grad();
    });
    EXPECT_TRUE(at::stack(input_gradients).sum(0).allclose(x.grad(), 1e-4, 1e-4));
  }
}

}  // namespace
}  // namespace baton::nn::internal
