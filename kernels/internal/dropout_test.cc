#include "baton/kernels/internal/dropout.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/randn.h>

#include <cmath>
#include <cstdint>

#include "baton/kernels/internal/each_target.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

constexpr int64_t kSide = 1000;

at::Tensor Square(const DropoutMask& mask) {
  return MaskOf(at::empty({kSide, kSide}, at::kDouble), mask);
}

// Each statistic is scaled to a standard normal variable, which is beyond 5 once in a million.
TEST(DropoutMask, LooksLikeIndependentDraws) {
  for (const double p : {0.01, 0.05, 0.5, 0.9}) {
    SCOPED_TRACE(p);
    const auto standardized = [&](int64_t seed) {
      return Square({p, seed}).sub(1 - p).div(std::sqrt(p * (1 - p)));
    };
    const auto expect_centered = [](const at::Tensor& terms) {
      EXPECT_LT(std::abs(terms.sum().item<double>()) / std::sqrt(terms.numel()), 5);
    };
    const at::Tensor z = standardized(1);
    expect_centered(z);
    expect_centered(z.mul(standardized(2)));
    for (const int64_t dim : {0, 1}) {
      for (const int64_t lag : {1, 2, 3, 16, 256}) expect_centered(z.mul(z.roll(lag, dim)));
      // The sums of rows, and of columns, vary as much as those of independent draws.
      expect_centered(z.sum(dim).square().div(kSide).sub(1).div(std::sqrt(2)));
    }
  }
  EXPECT_EQ(Square({0, 1}).min().item<double>(), 1);
  EXPECT_EQ(Square({1, 1}).max().item<double>(), 0);
}

TEST(DropoutMask, IsTheSameForAnyColumnsTypeAndInstructionSet) {
  const at::Tensor whole = Square({0.4, 9});
  ForEachVectorTarget([&] {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kDouble}) {
      for (const int64_t width : {1, 17, 131}) {
        const DropoutMask mask = {0.4, 9, /*first_column=*/5};
        const at::Tensor x = at::randn({width, 23}).to(type).t();
        const at::Tensor expected = x.mul(whole.slice(0, 0, 23).narrow(1, 5, width).to(type));
        EXPECT_TRUE(Masked(x, mask).equal(expected));
        const at::Tensor sum = x.clone(at::MemoryFormat::Contiguous);
        AddMasked(x, mask, sum);
        EXPECT_TRUE(sum.equal(x.add(expected)));
      }
    }
  });
}

}  // namespace
}  // namespace baton::kernels::internal
