#include "baton/kernels/internal/parity.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <deque>
#include <utility>

#include "baton/kernels/internal/amx_gemm.h"
#include "baton/kernels/internal/bf16_gemm.h"
#include "baton/kernels/internal/product.h"
#include "baton/module/gradient_sink.h"
#include "baton/tools/testing/device_under_test.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

using ::baton::testing::DeviceUnderTest;
using ::torch::autograd::grad;

Tensors Leaves(Tensors tensors, at::ScalarType type = at::kFloat) {
  for (at::Tensor& tensor : tensors) tensor = tensor.detach().to(type).requires_grad_();
  return tensors;
}

Tensors AllOnDevice(Tensors tensors) {
  for (at::Tensor& tensor : tensors) tensor = OnDevice(tensor);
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
                           size_t first_parameter, const at::Tensor& dy, const Tensors& expected,
                           double tolerance = 2e-5) {
  const Tensors leaves = Leaves(inputs);
  std::deque<module::GradientSink> sinks;
  for (size_t i = first_parameter; i < leaves.size(); ++i) {
    sinks.emplace_back(leaves[i]).buffer().fill_(NAN);
  }
  kernel(leaves).backward(dy);
  module::DeferredWork deferred;
  for (auto& sink : sinks) sink.DeferTo(&deferred);
  kernel(leaves).backward(dy.mul(2));
  for (size_t i = first_parameter; i < leaves.size(); ++i) {
    ExpectClose(leaves[i].grad(), expected[i], tolerance);
  }
  deferred.Run();
  for (size_t i = 0; i < leaves.size(); ++i) {
    ExpectClose(leaves[i].grad(), expected[i].mul(3), tolerance);
  }
}

void ExpectAutocastParity(const TensorFunction& kernel, const Tensors& inputs,
                          size_t first_parameter, const at::Tensor& result, const at::Tensor& dy,
                          const Tensors& expected) {
  constexpr double kTolerance = 3e-2;
  const Tensors leaves = Leaves(inputs);
  ExpectClose(kernel(leaves), result, kTolerance);
  ExpectSinksAccumulate(kernel, inputs, first_parameter, dy, expected, kTolerance);
  ExpectAllClose(grad({kernel(leaves)}, leaves, {dy}, true, /*create_graph=*/true), expected,
                 kTolerance);
  // The input in bf16, as another kernel leaves it, and frozen parameters that are stored so.
  Tensors narrow = Leaves(inputs, at::kBFloat16);
  for (size_t i = 1; i < narrow.size(); ++i) narrow[i].requires_grad_(false);
  const at::Tensor y = kernel(narrow);
  ExpectClose(y, result, kTolerance);
  ExpectClose(grad({y}, {narrow[0]}, {dy})[0], expected[0], kTolerance);
}

}  // namespace

at::Tensor OnDevice(const at::Tensor& tensor) {
  if (tensor.device() == DeviceUnderTest()) return tensor;
  const at::TensorOptions options = tensor.options().device(DeviceUnderTest());
  return at::empty_strided(tensor.sizes(), tensor.strides(), options).copy_(tensor);
}

void ExpectClose(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  ASSERT_TRUE(actual.defined());
  ASSERT_EQ(actual.sizes(), expected.sizes());
  if (expected.numel() == 0) return;
  EXPECT_LE(actual.cpu().to(at::kDouble).sub(expected.cpu()).abs().max().item<double>(),
            tolerance * expected.abs().max().item<double>() + 1e-6);
}

void ExpectParity(const TensorFunction& kernel, const TensorFunction& plain, const Tensors& on_cpu,
                  size_t first_parameter, bool fused_by_aten) {
  SCOPED_TRACE(::testing::Message() << "input " << on_cpu[0].sizes());
  at::set_num_threads(1);
  const Tensors exact = Leaves(on_cpu, at::kDouble);
  const at::Tensor result = plain(exact);
  const at::Tensor dy = OnDevice(at::randn(result.sizes()));
  const Tensors expected = grad({result}, exact, {dy.cpu().to(at::kDouble)});
  const Tensors inputs = AllOnDevice(on_cpu);
  const Tensors doubles = Leaves(inputs, at::kDouble);
  const bool own = DeviceUnderTest().is_cpu() || !fused_by_aten;
  if (!own) first_parameter = inputs.size();

  const Tensors leaves = Leaves(inputs);
  const at::Tensor y = kernel(leaves);
  ExpectClose(y, result);
  EXPECT_TRUE(kernel(leaves).equal(y));
  const Tensors gradients = grad({y}, leaves, {dy}, /*retain_graph=*/true);
  ExpectAllClose(gradients, expected);
  for (size_t i = 0; i < leaves.size(); ++i) {
    SCOPED_TRACE(::testing::Message() << "only input " << i);
    const at::Tensor alone = grad({y}, {leaves[i]}, {dy}, /*retain_graph=*/true)[0];
    ExpectClose(alone, expected[i]);
    EXPECT_TRUE(!own || alone.equal(gradients[i]));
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
  if (own) {
    SCOPED_TRACE("changed in place, and create_graph");
    ExpectAllClose(grad({kernel(leaves).add_(1).sum()}, leaves), grad({plain(exact).sum()}, exact));
    ExpectAllClose(SecondDerivatives(kernel, leaves), SecondDerivatives(plain, exact), 1e-3);
  }
  {
    SCOPED_TRACE("inference and doubles");
    const c10::InferenceMode inference;
    ExpectClose(kernel(leaves), result);
    ExpectClose(kernel(doubles), result, 1e-12);
  }
  ExpectAllClose(grad({kernel(doubles)}, doubles, {dy.to(at::kDouble)}), expected, 1e-12);
  EXPECT_EQ(Autocast(kernel)(inputs).scalar_type(), Autocast(plain)(on_cpu).scalar_type());
  ForEachBf16Route([&] {
    ExpectAutocastParity(Autocast(kernel), inputs, first_parameter, result, dy, expected);
  });

  SCOPED_TRACE("threads");
  at::set_num_threads(3);
  const at::Tensor threaded = kernel(leaves);
  ExpectClose(threaded, result);
  const Tensors stolen = grad({threaded}, leaves, {dy});
  ExpectAllClose(stolen, expected);
  if (own) {
    const at::Tensor again = kernel(leaves);
    EXPECT_TRUE(again.equal(threaded));
    const Tensors repeated = grad({again}, leaves, {dy});
    for (size_t i = 0; i < leaves.size(); ++i) EXPECT_TRUE(repeated[i].equal(stolen[i]));
  }
  ExpectAllClose(grad({Autocast(kernel)(leaves)}, leaves, {dy}), expected, 3e-2);
  at::set_num_threads(1);
}

void ExpectSameNonFinite(const TensorFunction& kernel, const TensorFunction& plain,
                         const Tensors& inputs) {
  const auto finite = [](const TensorFunction& function, const Tensors& leaves) {
    const at::Tensor y = function(leaves);
    Tensors all = grad({y.sum()}, leaves);
    all.push_back(y);
    for (at::Tensor& tensor : all) tensor = tensor.isfinite().to(at::kDouble);
    return all;
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const float value : {NAN, INFINITY, -INFINITY}) {
      SCOPED_TRACE(::testing::Message() << value << " in input " << i);
      Tensors spoilt = inputs;
      spoilt[i] = inputs[i].clone(at::MemoryFormat::Contiguous);
      spoilt[i].view(-1)[-1].fill_(value);
      const Tensors expected = finite(plain, Leaves(spoilt, at::kDouble));
      spoilt = AllOnDevice(spoilt);
      ExpectAllClose(finite(kernel, Leaves(spoilt)), expected);
      ExpectAllClose(finite(Autocast(kernel), Leaves(spoilt)), expected);
    }
  }
}

void ForEachBf16Route(const std::function<void()>& test) {
  if (!DeviceUnderTest().is_cpu()) return test();
  const auto restore = c10::make_scope_exit([usual = CpuBf16Route()] { CpuBf16Route() = usual; });
  for (const Bf16Route route : {Bf16Route::kAmx, Bf16Route::kAvx512, Bf16Route::kWidened}) {
    if (route == Bf16Route::kAmx && !CanRunAmxGemm()) continue;
    if (route == Bf16Route::kAvx512 && !CanRunBf16Gemm()) continue;
    SCOPED_TRACE(::testing::Message() << "bf16 route " << static_cast<int>(route));
    CpuBf16Route() = route;
    test();
  }
}

TensorFunction Autocast(TensorFunction function) {
  return [function = std::move(function)](const Tensors& inputs) {
    const c10::DeviceType device = inputs[0].device().type();
    at::autocast::set_autocast_dtype(device, at::kBFloat16);
    at::autocast::set_autocast_enabled(device, true);
    const auto restore = c10::make_scope_exit([device] {
      at::autocast::set_autocast_enabled(device, false);
      at::autocast::clear_cache();
    });
    return function(inputs);
  };
}

}  // namespace baton::kernels::internal
