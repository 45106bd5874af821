#include "baton/kernels/internal/parity.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <deque>

#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sgemm.h"
#include "baton/module/gradient_sink.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

using ::torch::autograd::grad;

Tensors Leaves(Tensors tensors, at::ScalarType type = at::kFloat) {
  for (at::Tensor& tensor : tensors) tensor = tensor.detach().to(type).requires_grad_();
  return tensors;
}

void ExpectAllClose(const Tensors& actual, const Tensors& expected, double tolerance = 2e-5) {
  for (size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(::testing::Message() << "gradient " << i);
    ExpectClose(actual[i], expected[i], tolerance);
  }
}

Tensors SecondDerivatives(const TensorFunction& function, const Tensors& leaves) {
  at::Tensor penalty = at::zeros({}, leaves[0].options());
  for (const at::Tensor& first : grad({function(leaves).square().sum()}, leaves, {}, true, true)) {
    penalty = penalty.add(first.square().sum());
  }
  return grad({penalty}, leaves);
}

// A pass that overwrites stale values, and then one whose weight work is put off.
void ExpectSinksAccumulate(const TensorFunction& kernel, const Tensors& inputs,
                           size_t first_parameter, const at::Tensor& dy, const Tensors& expected) {
  const Tensors leaves = Leaves(inputs);
  std::deque<module::GradientSink> sinks;
  for (size_t i = first_parameter; i < leaves.size(); ++i) {
    sinks.emplace_back(leaves[i]).buffer().fill_(NAN);
  }
  kernel(leaves).backward(dy);
  module::DeferredWork deferred;
  for (auto& sink : sinks) sink.DeferTo(&deferred);
  kernel(leaves).backward(dy.mul(2));
  for (size_t i = first_parameter; CanRunRows() && i < leaves.size(); ++i) {
    ExpectClose(leaves[i].grad(), expected[i]);
  }
  deferred.Run();
  for (size_t i = 0; i < leaves.size(); ++i) ExpectClose(leaves[i].grad(), expected[i].mul(3));
}

}  // namespace

void ExpectClose(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  ASSERT_TRUE(actual.defined());
  ASSERT_EQ(actual.sizes(), expected.sizes());
  if (expected.numel() == 0) return;
  EXPECT_LE(actual.to(at::kDouble).sub(expected).abs().max().item<double>(),
            tolerance * expected.abs().max().item<double>() + 1e-6);
}

void ExpectParity(const TensorFunction& kernel, const TensorFunction& plain, const Tensors& inputs,
                  size_t first_parameter) {
  SCOPED_TRACE(::testing::Message() << "input " << inputs[0].sizes());
  at::set_num_threads(1);
  const Tensors exact = Leaves(inputs, at::kDouble);
  const at::Tensor result = plain(exact);
  const at::Tensor dy = at::randn(result.sizes());
  const Tensors expected = grad({result}, exact, {dy.to(at::kDouble)});

  const Tensors leaves = Leaves(inputs);
  const at::Tensor y = kernel(leaves);
  ExpectClose(y, result);
  EXPECT_TRUE(kernel(leaves).equal(y));
  const Tensors gradients = grad({y}, leaves, {dy}, /*retain_graph=*/true);
  ExpectAllClose(gradients, expected);
  for (size_t i = 0; i < leaves.size(); ++i) {
    SCOPED_TRACE(::testing::Message() << "only input " << i);
    EXPECT_TRUE(grad({y}, {leaves[i]}, {dy}, /*retain_graph=*/true)[0].equal(gradients[i]));
    Tensors others_frozen = inputs;
    others_frozen[i] = leaves[i];
    ExpectClose(grad({kernel(others_frozen)}, {leaves[i]}, {dy})[0], expected[i]);
  }
  for (const at::Tensor& zeros : grad({kernel(leaves).sgn().sum()}, leaves)) {
    EXPECT_TRUE(zeros.eq(0).all().item<bool>());
  }
  {
    SCOPED_TRACE("sinks");
    ExpectSinksAccumulate(kernel, inputs, first_parameter, dy, expected);
  }
  // ATen's attention, which some processors fall back to, allows neither of these.
  if (CanRunSgemm()) {
    SCOPED_TRACE("changed in place, and create_graph");
    ExpectAllClose(grad({kernel(leaves).add_(1).sum()}, leaves), grad({plain(exact).sum()}, exact));
    ExpectAllClose(SecondDerivatives(kernel, leaves), SecondDerivatives(plain, exact), 1e-3);
  }
  {
    SCOPED_TRACE("inference and doubles");
    const c10::InferenceMode inference;
    ExpectClose(kernel(leaves), result);
    ExpectClose(kernel(exact), result, 1e-12);
  }
  at::autocast::set_autocast_enabled(at::kCPU, true);
  EXPECT_EQ(kernel(inputs).scalar_type(), plain(inputs).scalar_type());
  at::autocast::set_autocast_enabled(at::kCPU, false);

  SCOPED_TRACE("threads");
  at::set_num_threads(3);
  const at::Tensor threaded = kernel(leaves);
  ExpectClose(threaded, result);
  ExpectAllClose(grad({threaded}, leaves, {dy}), expected);
  at::set_num_threads(1);
}

}  // namespace baton::kernels::internal
