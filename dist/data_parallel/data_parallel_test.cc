#include "baton/dist/data_parallel/data_parallel.h"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include "baton/base/testing/testing.h"
#include "baton/dist/data_parallel/optimizer_shards.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist {
namespace {

using ::baton::testing::OnRanks;

struct Net : torch::nn::Module {
  explicit Net(uint64_t seed, c10::Device device) {
    at::manual_seed(seed);
    conv = register_module("conv", torch::nn::Conv2d(2, 3, 2));
    wide = register_module("wide", torch::nn::Linear(12, 41));
    rare = register_module("rare", torch::nn::Linear(41, 41));
    never = register_module("never", torch::nn::Linear(2, 2));
    gain = register_parameter("gain", at::ones({}));
    register_parameter("gain_again", gain);
    to(device);
    conv->weight.set_data(conv->weight.contiguous(at::MemoryFormat::ChannelsLast));
    conv->bias.requires_grad_(false);
  }

  // The loss of one of the batch's parts. Only part 1 uses `rare`.
  at::Tensor Loss(int part) {
    at::manual_seed(part);
    at::Tensor x = wide(conv(at::randn({4, 2, 3, 3}).to(gain.device())).flatten(1)).tanh();
    return gain * (part == 1 ? rare(x) : x).square().mean();
  }

  torch::nn::Conv2d conv = nullptr;
  torch::nn::Linear wide = nullptr, rare = nullptr, never = nullptr;
  at::Tensor gain;
};

std::vector<at::Tensor> Unique(Net& net) {
  auto all = net.parameters();
  all.erase(all.begin());
  return all;
}

class DataParallelTest : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Sharded, DataParallelTest, ::testing::Bool());

// Of three replicas, one accumulates two parts, one has one, and one has none.
TEST_P(DataParallelTest, FollowsOneProcess) {
  OnRanks(3, [](const World& world) {
    Net alone(0, world.device());
    Net net(world.rank(), world.device());
    ASSERT_OK_AND_ASSIGN(const auto replicas,
                         DataParallel::Create(world.group(), net, {.bucket_bytes = 2000}));
    OptimizerShards shards(world.group(), net.named_parameters());
    torch::optim::Adam reference(Unique(alone), 0.01);
    torch::optim::Adam optimizer(GetParam() ? shards.parameters().values() : Unique(net), 0.01);
    for (int step = 0; step < 4; ++step) {
      alone.zero_grad();
      net.zero_grad(/*set_to_none=*/step != 2);
      ((alone.Loss(0) + alone.Loss(1) + alone.Loss(2)) / 3).backward();
      if (world.rank() == 0) net.Loss(0).backward();
      ASSERT_OK(world.rank() == 2 ? replicas->Reduce()
                                  : replicas->Backward(net.Loss(world.rank() + 1)));
      EXPECT_FALSE(net.never->weight.grad().defined());
      EXPECT_TRUE(net.rare->weight.grad().allclose(alone.rare->weight.grad(), 1e-4, 1e-6));
      reference.step();
      if (GetParam()) {
        ASSERT_OK(shards.Step([&] { optimizer.step(); }));
      } else {
        optimizer.step();
      }
    }
    for (const auto& item : alone.named_parameters()) {
      EXPECT_TRUE(net.named_parameters()[item.key()].allclose(*item, 1e-4, 1e-5)) << item.key();
    }
    int64_t own = 0;
    for (const auto& item : shards.parameters()) own += item->numel();
    EXPECT_NEAR(own, 2286.0 / 3, 50);
  });
}

TEST(DataParallelTest, BuffersFollowRankZero) {
  OnRanks(2, [](const World& world) {
    torch::nn::BatchNorm1d norm(3);
    ASSERT_OK_AND_ASSIGN(const auto replicas, DataParallel::Create(world.group(), *norm));
    ASSERT_OK(replicas->Backward(norm(at::full({4, 3}, 1.0 + world.rank())).sum()));
    EXPECT_TRUE(norm->running_mean.allclose(at::full(3, 0.1)));
    EXPECT_EQ(norm->num_batches_tracked.item<int64_t>(), 1);
  });
}

TEST(DataParallelTest, TwoForwardPassesAndThenTwoBackward) {
  OnRanks(2, [](const World& world) {
    torch::nn::BatchNorm1d norm(3);
    const at::Tensor expanded =
        norm->register_buffer("expanded", at::full(1, 1.0 + world.rank()).expand({5, 2}));
    ASSERT_OK_AND_ASSIGN(const auto replicas, DataParallel::Create(world.group(), *norm));
    EXPECT_TRUE(expanded.equal(at::ones({5, 2})));
    const at::Tensor first = norm(at::randn({4, 3})).sum();
    const at::Tensor second = norm(at::randn({4, 3})).sum();
    ASSERT_OK(replicas->Backward(first));
    ASSERT_OK(replicas->Backward(second));
    EXPECT_TRUE(norm->bias.grad().equal(at::full(3, 8.0)));
  });
}

TEST(DataParallelTest, AnUnfrozenParameterIsReduced) {
  OnRanks(2, [](const World& world) {
    torch::nn::Linear linear(1, 1);
    linear->weight.requires_grad_(false);
    ASSERT_OK_AND_ASSIGN(const auto replicas, DataParallel::Create(world.group(), *linear));
    OptimizerShards shards(world.group(), linear->named_parameters());
    const at::Tensor x = at::full(1, 1.0 + world.rank());
    ASSERT_OK(replicas->Backward(linear(x).sum()));
    linear->weight.requires_grad_();
    ASSERT_OK(replicas->Backward(linear(x).sum()));
    EXPECT_EQ(linear->weight.grad().item<float>(), 1.5);
    EXPECT_EQ(linear->bias.grad().item<float>(), 2);
    EXPECT_THAT(shards.Step([] {}), testing::Fails("'weight' was unfrozen"));
  });
}

TEST(DataParallelTest, ShardsRefuseAWeightThatMoved) {
  OnRanks(1, [](const World& world) {
    const torch::nn::Conv2d conv(2, 3, 2);
    OptimizerShards shards(world.group(), conv->named_parameters());
    conv->weight.set_data(conv->weight.contiguous(at::MemoryFormat::ChannelsLast));
    EXPECT_THAT(shards.Step([] {}), testing::Fails("'weight' was converted or replaced"));
  });
}

TEST(DataParallelTest, OtherModelsAreRefused) {
  OnRanks(2, [](const World& world) {
    torch::nn::Linear linear(3 + world.rank(), 2);
    EXPECT_THAT(
        DataParallel::Create(world.group(), *linear),
        testing::Fails("on rank 0 'weight' is float[2, 3], but on rank 1 'weight' is float[2, 4]"));
  });
}

}  // namespace
}  // namespace baton::dist
