#include "baton/kernels/cross_entropy.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>

#include "baton/kernels/internal/parity.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using internal::ExpectParity;
using internal::OnDevice;
using internal::Tensors;

void ExpectMatch(const Tensors& inputs, const at::Tensor& target, CrossEntropyOptions options) {
  const auto bias = [](const Tensors& in) { return in.size() > 2 ? in[2] : at::Tensor(); };
  ExpectParity(
      [&](const Tensors& in) {
        options.bias = bias(in);
        return LinearCrossEntropy(in[0], in[1], OnDevice(target), options);
      },
      [&](const Tensors& in) {
        return at::cross_entropy_loss(
            at::linear(in[0], in[1], bias(in)).flatten(0, -2), target.flatten(), {},
            options.mean ? at::Reduction::Mean : at::Reduction::Sum, options.ignore_index);
      },
      inputs);
}

TEST(LinearCrossEntropy, MatchesATenWholeAndInChunks) {
  const Tensors inputs = {at::randn({3, 37, 19}), at::randn({1031, 19}).mul(0.3),
                          at::randn({1031})};
  const at::Tensor target = at::randint(1031, {37, 3}, at::kLong).t();
  for (const int64_t chunk : {0, 1, 50}) {
    SCOPED_TRACE(chunk);
    target.select(1, 4).fill_(7);
    ExpectMatch(inputs, target, {.ignore_index = 7, .chunk = chunk});
    target.select(1, 4).fill_(-100);
    ExpectMatch({inputs[0], inputs[1]}, target, {.mean = false, .chunk = chunk});
  }
}

TEST(LinearCrossEntropy, MatchesATenOnAVocabulary) {
  const Tensors inputs = {at::randn({48, 5}), at::randn({2080, 5}).mul(0.3), at::randn({2080})};
  const Tensors ragged = {inputs[0], inputs[1].slice(0, 3)};
  const at::Tensor target = at::randint(2077, {48}, at::kLong);
  for (const int64_t chunk : {0, 16}) {
    ExpectMatch(inputs, target, {.chunk = chunk});
    ExpectMatch(ragged, target, {.chunk = chunk});
  }
}

TEST(LinearCrossEntropy, IgnoredTokensAreNeverRead) {
  const Tensors inputs = {at::randn({40, 9}), at::randn({31, 9}).mul(0.3)};
  for (const int64_t scored : {1, 30}) {
    const at::Tensor target = at::randint(31, {40}, at::kLong);
    target.narrow(0, 0, 40 - scored).fill_(-100);
    for (const int64_t chunk : {0, 4}) {
      ExpectMatch(inputs, target, {.chunk = chunk});
      const at::Tensor x = OnDevice(inputs[0].clone());
      x[0].fill_(NAN);
      const at::Tensor weight = OnDevice(inputs[1].clone()).requires_grad_();
      LinearCrossEntropy(x.requires_grad_(), weight, OnDevice(target), {.chunk = chunk}).backward();
      EXPECT_TRUE(weight.grad().isfinite().all().item<bool>());
      EXPECT_FALSE(x.grad()[0].any().item<bool>());
    }
  }
}

// Rounded to bf16, logits near 1,000 would be 4 apart.
TEST(LinearCrossEntropy, KeepsLogitsInFp32UnderAutocast) {
  const at::Tensor x = at::randn({9, 8}, at::kBFloat16);
  const at::Tensor weight = at::randn({21, 8}, at::kBFloat16);
  const at::Tensor target = at::randint(21, {9}, at::kLong);
  const auto loss = [&](const Tensors& in) {
    return LinearCrossEntropy(in[0], in[1], OnDevice(target),
                              {.bias = OnDevice(at::full({21}, 1000.0))});
  };
  internal::ExpectClose(
      internal::Autocast(loss)({OnDevice(x), OnDevice(weight)}),
      at::cross_entropy_loss(at::linear(x.to(at::kDouble), weight.to(at::kDouble)), target), 1e-3);
}

// Log-probabilities near -8.3 that were rounded to bf16 would be up to 3% off as probabilities.
TEST(LinearCrossEntropy, KeepsTheSoftmaxInFp32UnderAutocast) {
  const at::Tensor x = at::randn({1, 8}, at::kBFloat16).repeat({2, 1});
  const at::Tensor weight = at::randn({4096, 8}).mul(0.05).to(at::kBFloat16);
  const at::Tensor target = at::full({2}, 0, at::kLong);
  const at::Tensor exact = at::linear(x[0].to(at::kDouble), weight.to(at::kDouble)).softmax(0);
  const auto loss = [&](const Tensors& in) {
    return LinearCrossEntropy(in[0], in[1], OnDevice(target), {.bias = in[2]});
  };
  // With `create_graph` the gradient is that of the ATen expression.
  for (const bool create_graph : {false, true}) {
    const at::Tensor bias = OnDevice(at::full({4096}, 0.0)).requires_grad_();
    const at::Tensor y = internal::Autocast(loss)({OnDevice(x), OnDevice(weight), bias});
    const at::Tensor slopes = torch::autograd::grad({y}, {bias}, {}, true, create_graph)[0];
    EXPECT_LT(slopes.cpu().div(exact).slice(0, 1).sub(1).abs().max().item<double>(), 0.015);
  }
}

// In bf16 this sum could only be a multiple of 64.
TEST(LinearCrossEntropy, SumsInFp32WithoutAutocast) {
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    const at::Tensor loss = LinearCrossEntropy(
        OnDevice(at::randn({4001, 8}, type)), OnDevice(at::full({21, 8}, 0, type)),
        OnDevice(at::randint(21, {4001}, at::kLong)), {.mean = false});
    EXPECT_EQ(loss.scalar_type(), at::kFloat);
    EXPECT_NEAR(loss.item<double>(), 4001 * std::log(21), 0.1);
  }
}

TEST(LinearCrossEntropy, SurvivesLargeLogits) {
  const at::Tensor x = at::randn({9, 8}).mul(300);
  const at::Tensor weight = at::randn({21, 8});
  const at::Tensor target = at::randint(21, {9}, at::kLong);
  internal::ExpectClose(LinearCrossEntropy(x, weight, target),
                        at::cross_entropy_loss(at::linear(x, weight), target));
  weight[20][0].fill_(NAN);
  EXPECT_TRUE(std::isnan(LinearCrossEntropy(x, weight, target).item<float>()));
}

TEST(LinearCrossEntropy, MatchesATenOnInfiniteLogits) {
  const at::Tensor x = at::randn({9, 8});
  const at::Tensor weight = at::randn({21, 8});
  const at::Tensor target = at::full({9}, 3, at::kLong);
  for (const float value : {INFINITY, -INFINITY}) {
    for (const int64_t index : {3, 20}) {
      const at::Tensor bias = at::zeros({21});
      bias[index].fill_(value);
      EXPECT_TRUE(LinearCrossEntropy(x, weight, target, {.bias = bias})
                      .allclose(at::cross_entropy_loss(at::linear(x, weight, bias), target), 1e-5,
                                1e-6, /*equal_nan=*/true))
          << value << " for class " << index;
    }
  }
}

TEST(LinearCrossEntropy, TheMeanOfNothingIsNanWithZeroGradients) {
  const internal::TensorFunction function = [](const Tensors& in) {
    return LinearCrossEntropy(in[0], in[1], OnDevice(at::full({9}, -100, at::kLong)));
  };
  for (const auto& kernel : {function, internal::Autocast(function)}) {
    const Tensors leaves = {OnDevice(at::randn({9, 8})).requires_grad_(),
                            OnDevice(at::randn({21, 8})).requires_grad_()};
    const at::Tensor loss = kernel(leaves);
    loss.backward();
    EXPECT_TRUE(std::isnan(loss.item<float>()));
    for (const at::Tensor& leaf : leaves) EXPECT_FALSE(leaf.grad().any().item<bool>());
  }
}

TEST(LinearCrossEntropy, RefusesBadTargets) {
  for (const at::Tensor& target : {at::full({9}, 21, at::kLong), at::full({9}, -1, at::kLong),
                                   at::full({8}, 0, at::kLong), at::full({9}, 0, at::kFloat)}) {
    EXPECT_THROW(LinearCrossEntropy(OnDevice(at::randn({9, 8})), OnDevice(at::randn({21, 8})),
                                    OnDevice(target)),
                 c10::Error);
  }
}

}  // namespace
}  // namespace baton::kernels
