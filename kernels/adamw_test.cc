#include "baton/kernels/adamw.h"

#include <ATen/Context.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/randn.h>
#include <torch/serialize.h>

#include <cmath>
#include <memory>
#include <sstream>
#include <vector>

#include "baton/tools/testing/device_under_test.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using ::baton::testing::DeviceUnderTest;
using torch::optim::AdamWOptions;
using Tensors = std::vector<at::Tensor>;

// The same values at each call, in layouts that the fused kernel can and cannot serve.
Tensors Parameters() {
  at::manual_seed(1);
  Tensors parameters = {at::randn({37, 19}),
                        at::randn({}),
                        at::randn({0, 3}),
                        at::randn({33}, at::kDouble),
                        at::randn({9, 7}).narrow(0, 2, 5),
                        at::randn({9, 7}).narrow(1, 2, 3),
                        at::randn({5, 6}).t(),
                        at::randn({2, 3, 4, 5}).contiguous(at::MemoryFormat::ChannelsLast)};
  for (at::Tensor& parameter : parameters) {
    parameter = at::empty_strided(parameter.sizes(), parameter.strides(),
                                  parameter.options().device(DeviceUnderTest()))
                    .copy_(parameter)
                    .requires_grad_();
  }
  return parameters;
}

std::vector<torch::optim::OptimizerParamGroup> Groups(const Tensors& parameters, bool amsgrad) {
  // A large epsilon makes the update depend on the gradients' scale.
  const auto options = AdamWOptions(0.05).betas({0.8, 0.9}).eps(0.1).amsgrad(amsgrad);
  std::vector<torch::optim::OptimizerParamGroup> groups;
  groups.emplace_back(Tensors(parameters.begin(), parameters.begin() + 2),
                      std::make_unique<AdamWOptions>(AdamWOptions(options).weight_decay(0)));
  groups.emplace_back(Tensors(parameters.begin() + 2, parameters.end()),
                      std::make_unique<AdamWOptions>(AdamWOptions(options).weight_decay(0.3)));
  return groups;
}

// Leaves some undefined, and lays the others out like their parameters on even steps only.
void SetGradients(const Tensors& parameters, int step, double factor = 1) {
  at::manual_seed(100 + step);
  for (size_t i = 0; i < parameters.size(); ++i) {
    at::Tensor gradient =
        at::randn(parameters[i].sizes(), parameters[i].dtype()).to(DeviceUnderTest()) * factor;
    if (step % 2 == 0) gradient = parameters[i].detach().clone().copy_(gradient);
    parameters[i].mutable_grad() = (i + step) % 5 == 4 ? at::Tensor() : gradient;
  }
}

void ExpectClose(const Tensors& actual, const Tensors& expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(actual[i].allclose(expected[i], 1e-5, 1e-6)) << "parameter " << i;
  }
}

TEST(AdamW, MatchesLibTorchOnNonFiniteGradients) {
  const at::Tensor ours = at::randn({100'003}).to(DeviceUnderTest()).requires_grad_();
  const at::Tensor theirs = ours.detach().clone().requires_grad_();
  const at::Tensor gradient = at::randn({100'003});
  gradient[5].fill_(INFINITY);
  gradient[50'000].fill_(-INFINITY);
  gradient[100'002].fill_(NAN);
  ours.mutable_grad() = gradient.to(DeviceUnderTest()).clone();
  theirs.mutable_grad() = ours.grad().clone();
  AdamW(Tensors{ours}, AdamWOptions(0.05)).step();
  torch::optim::AdamW(Tensors{theirs}, AdamWOptions(0.05)).step();
  EXPECT_EQ(ours.cpu().isnan().sum().item<int64_t>(), 3);
  EXPECT_TRUE(ours.cpu().allclose(theirs.cpu(), 1e-5, 1e-6, /*equal_nan=*/true));
}

TEST(AdamW, MatchesLibTorch) {
  for (const bool amsgrad : {false, true}) {
    const Tensors ours = Parameters();
    const Tensors theirs = Parameters();
    AdamW fused(Groups(ours, amsgrad));
    torch::optim::AdamW plain(Groups(theirs, amsgrad));
    int step = 0;
    for (const double factor : {1.0, 1.0, 0.25, 1.0, 0.0, 0.01, 3.0, 1e-42, 1.0}) {
      SCOPED_TRACE(++step);
      SetGradients(ours, step);
      SetGradients(theirs, step, factor);
      if (factor != 1) fused.ScaleNextGradients(factor);
      fused.step();
      plain.step();
      ExpectClose(ours, theirs);
    }
    EXPECT_EQ(fused.param_groups()[1].params().size(), ours.size() - 2);
  }
}

template <typename First, typename Second>
void ExpectHandOver() {
  const Tensors handed = Parameters();
  const Tensors straight = Parameters();
  First first(handed, AdamWOptions(0.05));
  Second second(handed, AdamWOptions(0.05));
  torch::optim::AdamW plain(straight, AdamWOptions(0.05));
  for (int step = 0; step < 6; ++step) {
    if (step == 3) {
      std::stringstream saved;
      torch::save(first, saved);
      torch::load(second, saved);
    }
    SetGradients(handed, step);
    SetGradients(straight, step);
    step < 3 ? first.step() : second.step();
    plain.step();
  }
  ExpectClose(handed, straight);
}

TEST(AdamW, SavedStateIsInterchangeable) {
  ExpectHandOver<AdamW, torch::optim::AdamW>();
  ExpectHandOver<torch::optim::AdamW, AdamW>();
}

TEST(AdamW, UpdatesOnlyTheRowsOfAView) {
  const at::Tensor whole = at::randn({9, 7}).to(DeviceUnderTest());
  const at::Tensor before = whole.clone();
  const at::Tensor rows = whole.narrow(0, 2, 5).detach().requires_grad_();
  AdamW optimizer(Tensors{rows}, AdamWOptions(0.5).weight_decay(0));
  const at::Tensor loss = optimizer.step([&] {
    at::Tensor sum = rows.sum();
    sum.backward();
    return sum;
  });
  EXPECT_TRUE(loss.allclose(before.narrow(0, 2, 5).sum()));
  before.narrow(0, 2, 5).sub_(0.5);  // Adam's first step is the rate, against the gradient.
  EXPECT_TRUE(whole.allclose(before, 1e-5, 1e-6));
}

TEST(AdamW, AGraphThatSavedTheOldValuesFails) {
  const Tensors parameters = Parameters();
  const at::Tensor loss = parameters[0].square().sum();
  SetGradients(parameters, 0);
  AdamW(parameters).step();
  EXPECT_THROW(loss.backward(), c10::Error);
}

}  // namespace
}  // namespace baton::kernels
