#include "baton/kernels/internal/weight_cast.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/randn.h>
#include <torch/csrc/autograd/autograd.h>

#include <cstdint>
#include <utility>

#include "baton/kernels/internal/parity.h"
#include "baton/kernels/linear.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

at::Tensor Rounded(const at::Tensor& x) { return CastWeight(x, at::kBFloat16).to(at::kFloat); }

// A column of the floats whose upper 16 bits are in [first, end), with the given lower 16 bits.
at::Tensor FloatsOf(int64_t first, int64_t end, int64_t lower) {
  return at::arange(first, end, at::kLong)
      .mul(1 << 16)
      .add(lower)
      .to(at::kInt)
      .view(at::kFloat)
      .unsqueeze(1);
}

constexpr int64_t kInfinity = 0x7f80;

TEST(CastWeight, KeepsEveryBf16Value) {
  const at::Tensor all = FloatsOf(-0x8000, 0x8000, 0);
  EXPECT_TRUE(Rounded(all).view(at::kInt).equal(all.view(at::kInt)));
}

TEST(CastWeight, IsMonotonicAndSymmetric) {
  at::Tensor previous = FloatsOf(0, kInfinity, 0);
  for (int64_t lower = 0; lower <= 0xffff; lower += 0x101) {
    const at::Tensor x = FloatsOf(0, kInfinity, lower);
    const at::Tensor rounded = Rounded(x);
    ASSERT_TRUE(rounded.ge(previous).all().item<bool>()) << lower;
    ASSERT_TRUE(Rounded(x.neg()).equal(rounded.neg())) << lower;
    previous = rounded;
  }
  EXPECT_TRUE(previous.le(FloatsOf(1, kInfinity + 1, 0)).all().item<bool>());
}

TEST(CastWeight, KeepsQuietNans) {
  for (const int64_t first : {0x7fc0, 0x7fc0 - 0x8000}) {
    EXPECT_TRUE(Rounded(FloatsOf(first, first + 0x40, 0xffff)).isnan().all().item<bool>());
  }
}

TEST(CastWeight, KeepsUpdatesOnAverageThatRoundingToNearestLoses) {
  for (const double deviation : {1e-3, 0.02, 0.2}) {
    const at::Tensor published = at::randn({2000, 2000}).mul(deviation).to(at::kBFloat16);
    const at::Tensor before = published.to(at::kFloat);
    const at::Tensor direction = at::randn({2000, 2000}).sign();
    // A matrix's weights lie in a few hundred gaps, so an update of 2% of a gap meets only a few
    // thresholds, and the average is coarser.
    for (const auto& [size, tolerance] : {std::pair(1e-4, 0.25), std::pair(1e-3, 0.05)}) {
      const at::Tensor after = before.add(before.abs().mul(direction), size);
      const auto progress = [&](const at::Tensor& x) {
        return x.sub(before).mul(direction).sum(at::kDouble).item<double>();
      };
      ASSERT_TRUE(after.to(at::kBFloat16).equal(published));
      EXPECT_NEAR(progress(Rounded(after)) / progress(after), 1, tolerance)
          << deviation << " " << size;
    }
  }
}

TEST(CastWeight, TakesAnyStridesAndFloatingPointType) {
  const at::Tensor x = at::randn({300, 201}, at::kHalf).to(at::kFloat);
  const at::Tensor expected = Rounded(x);
  EXPECT_TRUE(Rounded(x.t()).equal(expected.t()));
  EXPECT_TRUE(Rounded(x.slice(1, 3, 99, 2)).equal(expected.slice(1, 3, 99, 2)));
  EXPECT_TRUE(Rounded(x.to(at::kHalf).t()).equal(expected.t()));
  EXPECT_TRUE(Rounded(x.to(at::kDouble)).equal(expected));
}

TEST(CastWeight, ALayerRoundsAlikeInForwardAndInEitherBackward) {
  const at::Tensor identity = at::eye(40).requires_grad_();
  const at::Tensor weight = at::randn({40, 40}).requires_grad_();
  const at::Tensor expected = Rounded(weight.detach());
  ForEachBf16Route([&] {
    const at::Tensor y =
        Autocast([](const Tensors& in) { return Linear(in[0], in[1]); })({identity, weight});
    EXPECT_TRUE(y.t().to(at::kFloat).equal(expected));
    for (const bool create_graph : {false, true}) {
      const Tensors gradients = torch::autograd::grad(
          {y}, {identity, weight}, {at::eye(40, at::kBFloat16)}, true, create_graph);
      EXPECT_TRUE(gradients[0].equal(expected)) << create_graph;
      EXPECT_TRUE(gradients[1].equal(identity)) << create_graph;
    }
  });
}

TEST(CastWeight, RoundsVectorsAndOtherTypesToNearest) {
  const at::Tensor x = at::randn({30, 200});
  EXPECT_TRUE(CastWeight(x[0], at::kBFloat16).equal(x[0].to(at::kBFloat16)));
  EXPECT_TRUE(CastWeight(x, at::kHalf).equal(x.to(at::kHalf)));
}

}  // namespace
}  // namespace baton::kernels::internal
