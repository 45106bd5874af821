#include "baton/module/internal/gradient_norm.h"

#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "gtest/gtest.h"

namespace baton::module::internal {
namespace {

constexpr int64_t kLong = 3'000'017;

TEST(SumOfSquares, MatchesDoublesAtAnyLengthAndStride) {
  const std::vector<at::Tensor> tensors = {
      at::randn({0}),           at::randn({}),          at::randn({1 << 17}),
      at::randn({1 << 18}),     at::full({kLong}, 0.1), at::randn({kLong}).slice(0, 1, kLong, 3),
      at::randn({701, 303}).t()};
  double total = 0;
  for (const at::Tensor& tensor : tensors) {
    const double expected = tensor.to(at::kDouble).square().sum().item<double>();
    EXPECT_NEAR(SumOfSquares({tensor}).item<double>(), expected, 2e-5 * expected) << tensor.sizes();
    total += expected;
  }
  EXPECT_NEAR(SumOfSquares(tensors).item<double>(), total, 2e-5 * total);
}

TEST(SumOfSquares, ReachesBothEndsOfALongTensor) {
  for (const int64_t index : {int64_t{0}, kLong - 1}) {
    const at::Tensor tensor = at::zeros({kLong});
    tensor[index] = 3;
    EXPECT_EQ(SumOfSquares({tensor}).item<double>(), 9);
    tensor[index] = INFINITY;
    EXPECT_EQ(SumOfSquares({tensor}).item<double>(), INFINITY);
    tensor[index] = NAN;
    EXPECT_TRUE(std::isnan(SumOfSquares({tensor}).item<double>()));
  }
}

}  // namespace
}  // namespace baton::module::internal
