#include "baton/kernels/linear.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "baton/kernels/internal/parity.h"
#include "baton/kernels/projection.h"
#include "gtest/gtest.h"

namespace baton::kernels {
namespace {

using internal::Activation;
using internal::DropoutMask;
using internal::ExpectParity;
using internal::Project;
using internal::Projection;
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

// Three projections: with a bias and an adapter, with neither, and with an adapter of another rank.
std::vector<Projection> Three(const Tensors& in) {
  return {{in[1], in[2], in[3], in[4], 0.7}, {.weight = in[5]}, {in[6], {}, in[7], in[8], 2}};
}

Tensors InputsOfThree(const at::Tensor& x, int64_t in) {
  Tensors inputs = {x};
  for (const std::vector<int64_t>& sizes : std::vector<std::vector<int64_t>>{
           {67, in}, {67}, {8, in}, {67, 8}, {9, in}, {33, in}, {3, in}, {33, 3}}) {
    inputs.push_back(at::randn(sizes).div(std::sqrt(sizes.back())));
  }
  return inputs;
}

at::Tensor PlainThree(const Tensors& in, Activation activation, const DropoutMask& first = {},
                      const DropoutMask& last = {}) {
  at::Tensor h = activation == Activation::kGelu ? at::gelu(in[0], "tanh") : in[0];
  if (activation == Activation::kSwiGlu) {
    const Tensors halves = h.chunk(2, -1);
    h = halves[0].mul(halves[0].sigmoid()).mul(halves[1]);
  }
  const auto adapter = [&](const DropoutMask& mask, const at::Tensor& a, const at::Tensor& b) {
    return at::linear(at::linear(h.mul(internal::MaskOf(h, mask)), a), b);
  };
  return at::cat({at::linear(h, in[1], in[2]).add(adapter(first, in[3], in[4]), 0.7),
                  at::linear(h, in[5]), at::linear(h, in[6]).add(adapter(last, in[7], in[8]), 2)},
                 -1);
}

TEST(Project, MatchesTheDefinition) {
  for (const Activation activation : {Activation::kNone, Activation::kGelu, Activation::kSwiGlu}) {
    SCOPED_TRACE(static_cast<int>(activation));
    const auto kernel = [&](const Tensors& in) { return Project(in[0], Three(in), activation); };
    const auto plain = [&](const Tensors& in) { return PlainThree(in, activation); };
    const int64_t width = activation == Activation::kSwiGlu ? 2 * 45 : 45;
    for (const at::Tensor& x :
         {at::randn({width}), at::randn({3, 77, width}), at::randn({width, 11}).t()}) {
      ExpectParity(kernel, plain, InputsOfThree(x, 45));
    }
    internal::ExpectSameNonFinite(kernel, plain, InputsOfThree(at::randn({13, width}), 45));
  }
}

TEST(Project, EachAdapterSeesTheInputThroughItsOwnMask) {
  const DropoutMask first = {0.3, (int64_t{1} << 53) - 1};
  for (const DropoutMask& last : {DropoutMask{0.5, 2, /*first_column=*/7}, DropoutMask{}}) {
    for (const Activation activation : {Activation::kNone, Activation::kSwiGlu}) {
      const auto kernel = [&](const Tensors& in) {
        std::vector<Projection> projections = Three(in);
        projections[0].lora_mask = first;
        projections[2].lora_mask = last;
        return Project(in[0], projections, activation);
      };
      const auto plain = [&](const Tensors& in) { return PlainThree(in, activation, first, last); };
      const int64_t width = activation == Activation::kSwiGlu ? 2 * 45 : 45;
      for (const at::Tensor& x :
           {at::randn({width}), at::randn({3, 77, width}), at::randn({width, 11}).t()}) {
        ExpectParity(kernel, plain, InputsOfThree(x, 45));
      }
      internal::ExpectSameNonFinite(kernel, plain, InputsOfThree(at::randn({13, width}), 45));
    }
  }
}

TEST(Project, AnAdapterOfScaleZeroAddsNothing) {
  const auto kernel = [](const Tensors& in) {
    std::vector<Projection> projections = Three(in);
    projections[0].lora_scale = 0;
    return Project(in[0], projections);
  };
  const auto plain = [](Tensors in) {
    in[4] = in[4].mul(0);
    return PlainThree(in, Activation::kNone);
  };
  ExpectParity(kernel, plain, InputsOfThree(at::randn({13, 45}), 45));
}

TEST(Project, OneTokenWithoutGradientsMatchesTheDefinition) {
  const c10::NoGradGuard no_gradients;
  at::set_num_threads(3);
  for (const Activation activation : {Activation::kNone, Activation::kGelu, Activation::kSwiGlu}) {
    const auto kernel = [&](const Tensors& in) {
      return Project(
          in[0],
          {{.weight = in[1], .bias = in[2]}, {.weight = in[3]}, {.weight = in[4], .bias = in[5]}},
          activation);
    };
    const Tensors in = {at::randn({1, 1, activation == Activation::kSwiGlu ? 2 * 75 : 75}),
                        at::randn({401, 75}),
                        at::randn({401}),
                        at::randn({9, 75}),
                        at::randn({333, 75}),
                        at::randn({333})};
    const at::Tensor h = internal::Activate(in[0], activation);
    const at::Tensor expected = at::cat(
        {at::linear(h, in[1], in[2]), at::linear(h, in[3]), at::linear(h, in[4], in[5])}, -1);
    internal::ExpectClose(kernel(in), expected);
    Tensors narrow = in;
    for (at::Tensor& tensor : narrow) tensor = tensor.to(at::kBFloat16);
    internal::ExpectClose(kernel(narrow), expected, 2e-2);
    EXPECT_EQ(internal::Autocast(kernel)(in).scalar_type(), at::kBFloat16);
    narrow[3].fill_(NAN);
    EXPECT_EQ(kernel(narrow).isnan().sum().item<int64_t>(), 9);
  }
  at::set_num_threads(1);
}

TEST(Project, SwiGluIsRightFarFromZero) {
  const at::Tensor gate = at::linspace(-100, 100, 4001).unsqueeze(1);
  const at::Tensor x = at::cat({gate, at::ones({4001, 1}).mul(3)}, 1).requires_grad_();
  const at::Tensor exact = x.detach().to(at::kDouble).requires_grad_();
  const at::Tensor y = Project(x, {{.weight = at::ones({1, 1})}}, Activation::kSwiGlu);
  const at::Tensor expected = internal::Activate(exact, Activation::kSwiGlu);
  y.sum().backward();
  expected.sum().backward();
  EXPECT_TRUE(y.to(at::kDouble).allclose(expected, 1e-6, 1e-7));
  EXPECT_TRUE(x.grad().to(at::kDouble).allclose(exact.grad(), 1e-5, 1e-6));
}

TEST(Project, RefusesBadShapes) {
  const at::Tensor x = at::ones({2, 9});
  EXPECT_THROW(Project(x, {}), c10::Error);
  EXPECT_THROW(Project(x, {{.weight = at::ones({3, 4})}}, Activation::kSwiGlu), c10::Error);
  EXPECT_THROW(Project(x, {{at::ones({3, 9}), {}, at::ones({2, 9}), at::ones({3, 4})}}),
               c10::Error);
  EXPECT_THROW(Project(x, {{.weight = at::ones({3, 9})}, {.weight = at::ones({3, 8})}}),
               c10::Error);
}

}  // namespace
}  // namespace baton::kernels
