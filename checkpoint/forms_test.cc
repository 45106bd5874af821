// The method form, the wrapper and segments.
#include <ATen/ATen.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>

#include <functional>
#include <vector>

#include "baton/base/testing/testing.h"
#include "baton/checkpoint/method.h"
#include "baton/checkpoint/saved_bytes.h"
#include "baton/checkpoint/segments.h"
#include "baton/checkpoint/wrapper.h"

namespace baton::checkpoint {
namespace {

using ::at::Tensor;
using ::testing::ElementsAre;

struct Wave : torch::nn::Module {
  virtual Tensor forward(const Tensor& x, double scale = 2) const {
    BATON_RECOMPUTE_IF(recompute, forward, x, scale);
    ++runs;
    return (x * scale).sin();
  }
  bool recompute = false;
  mutable int runs = 0;
};

struct Shifted : Wave {
  Tensor forward(const Tensor& x, double scale = 2) const override {
    return Wave::forward(x + 1, scale);
  }
};

TEST(Method, FollowsItsSwitchAndKeepsDefaultsAndOverrides) {
  for (const bool on : {false, true}) {
    Shifted wave;
    wave.recompute = on;
    const Tensor x = at::randn(3).requires_grad_();
    const Tensor y = wave.forward(x);
    wave.recompute = !on;
    y.sum().backward();
    EXPECT_EQ(wave.runs, on ? 2 : 1);
    EXPECT_TRUE(at::equal(x.grad(), ((x + 1) * 2).cos() * 2));
  }
}

TEST(Wrapper, KeepsNamesAndDefaultArguments) {
  torch::nn::Sequential model(Recomputed(torch::nn::Linear(3, 3)));
  EXPECT_THAT(model->named_parameters().keys(), ElementsAre("0.weight", "0.bias"));
  const auto wave = Recomputed(std::make_shared<Wave>());
  wave->forward(model->forward(at::ones({2, 3}))).sum().backward();
  EXPECT_EQ(wave->inner()->runs, 2);
  EXPECT_TRUE(model->parameters()[0].grad().defined());
}

TEST(Wrapper, UpdatesBatchNormOnce) {
  torch::nn::BatchNorm1d plain(torch::nn::BatchNormOptions(3).momentum(std::nullopt));
  const auto wrapped = Recomputed(torch::nn::BatchNorm1d(plain->options));
  for (int step = 0; step < 2; ++step) {
    const Tensor x = at::randn({5, 3});
    plain(x).sin().sum().backward();
    wrapped->forward(x).sin().sum().backward();
  }
  for (const auto& item : plain->named_buffers()) {
    EXPECT_TRUE(at::equal(*item, wrapped->named_buffers()[item.key()])) << item.key();
  }
  EXPECT_TRUE(at::equal(plain->weight.grad(), wrapped->inner()->weight.grad()));
}

TEST(Segments, SizesDifferByAtMostOne) {
  EXPECT_THAT(internal::SegmentSizes(9, 5), ElementsAre(2, 2, 2, 2, 1));
  EXPECT_THAT(internal::SegmentSizes(2, 5), ElementsAre(1, 1));
  EXPECT_THAT(internal::SegmentSizes(0, 1), ElementsAre());
  EXPECT_THROW(internal::SegmentSizes(3, 0), c10::Error);
}

TEST(Segments, HoldOneInputEachAndGiveTheSameGradient) {
  const std::vector<std::function<Tensor(Tensor)>> layers(9, [](Tensor x) { return x.sin(); });
  std::vector<Tensor> gradients;
  for (const int segments : {1, 5}) {
    const Tensor x = at::ones(25).requires_grad_();
    const SavedBytesCounter counter;
    RecomputeSegments(layers, segments, x * 1).sum().backward();
    EXPECT_EQ(counter.bytes(), segments == 1 ? 900 : 500);
    gradients.push_back(x.grad());
  }
  EXPECT_TRUE(at::equal(gradients[0], gradients[1]));
}

TEST(Segments, TakeASequentialOrHolders) {
  const std::vector layers = {torch::nn::Linear(3, 3), torch::nn::Linear(3, 3)};
  torch::nn::Sequential model(layers[0], layers[1]);
  const Tensor x = at::ones({2, 3});
  EXPECT_TRUE(at::equal(RecomputeSegments(*model, 2, x), model->forward(x)));
  EXPECT_TRUE(at::equal(RecomputeSegments(layers, 2, x), model->forward(x)));
}

}  // namespace
}  // namespace baton::checkpoint
