#include "baton/kernels/linear.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>

#include <cmath>

#include "baton/kernels/internal/parity.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using internal::ExpectParity;
using internal::Tensors;

at::Tensor Bias(const Tensors& in) { return in.size() > 2 ? in[2] : at::Tensor(); }

void ExpectBoth(const Tensors& inputs) {
  ExpectParity([](const Tensors& in) { return Linear(in[0], in[1], Bias(in)); },
               [](const Tensors& in) { return at::linear(in[0], in[1], Bias(in)); }, inputs);
  ExpectParity(
      [](const Tensors& in) { return GeluLinear(in[0], in[1], Bias(in)); },
      [](const Tensors& in) { return at::linear(at::gelu(in[0], "tanh"), in[1], Bias(in)); },
      inputs);
}

TEST(Linear, MatchesATen) {
  ExpectBoth({at::randn({5}), at::randn({3, 5}), at::randn({3})});
  ExpectBoth({at::randn({3, 7, 37}), at::randn({83, 37}), at::randn({83})});
  ExpectBoth({at::randn({131, 401}), at::randn({211, 401}), at::randn({211})});
  ExpectBoth({at::randn({1031, 67}), at::randn({41, 67}), at::randn({41})});
  ExpectBoth({at::randn({19, 33}), at::randn({17, 33})});
}

TEST(Linear, TakesAnyStrides) {
  ExpectBoth({at::randn({37, 21}).t(), at::randn({37, 83}).t(), at::randn({83, 2}).select(1, 0)});
  ExpectBoth({at::randn({21, 37, 2}).select(2, 1), at::randn({83, 40}).narrow(1, 1, 37)});
}

TEST(Linear, GeluIsRightFarFromZero) {
  const at::Tensor x = at::linspace(-30, 30, 4001).unsqueeze(1).requires_grad_();
  const at::Tensor exact = x.detach().to(at::kDouble).requires_grad_();
  const at::Tensor y = GeluLinear(x, at::ones({1, 1}));
  const at::Tensor expected = at::gelu(exact, "tanh");
  y.sum().backward();
  expected.sum().backward();
  EXPECT_TRUE(y.to(at::kDouble).allclose(expected, 1e-6, 1e-7));
  EXPECT_TRUE(x.grad().to(at::kDouble).allclose(exact.grad(), 1e-5, 1e-6));
  EXPECT_TRUE(GeluLinear(at::ones({1}).mul(NAN), at::ones({1, 1})).isnan().item<bool>());
}

TEST(Linear, LeavesEmptyAndBadShapesToATen) {
  EXPECT_EQ(Linear(at::ones({0, 4}), at::ones({3, 4})).sizes(), at::IntArrayRef({0, 3}));
  EXPECT_THROW(Linear(at::ones({9, 9}), at::ones({9, 8})), c10::Error);
  EXPECT_THROW(Linear(at::ones({9, 9}), at::ones({9, 9}), at::ones({8})), c10::Error);
  EXPECT_THROW(Linear(at::ones({9, 9}), {}), c10::Error);
}

}  // namespace
}  // namespace baton::kernels
