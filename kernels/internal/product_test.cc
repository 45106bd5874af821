#include "baton/kernels/internal/product.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randn.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "baton/kernels/internal/parity.h"
#include "baton/kernels/internal/rows.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

// Values that bf16 holds exactly, inside a border of NaNs that no product may read or write.
at::Tensor Framed(int64_t rows, int64_t columns, at::ScalarType type, bool transposed = false) {
  if (transposed) return Framed(columns, rows, type).t();
  const at::Tensor frame = at::empty({rows + 2, columns + 3}, type).fill_(NAN);
  return frame.narrow(0, 1, rows)
      .narrow(1, 1, columns)
      .copy_(at::randn({rows, columns}, at::kBFloat16));
}

// Each bit of `variant` chooses a type, a transposition or an option.
void ExpectProduct(int64_t m, int64_t n, const std::vector<int64_t>& depths, int variant) {
  SCOPED_TRACE(::testing::Message() << m << " by " << n << ", variant " << variant);
  const auto bit = [variant](int i) { return (variant >> i & 1) != 0; };
  const at::Tensor result = Framed(m, n, bit(0) ? at::kFloat : at::kBFloat16);
  ProductOptions options;
  at::Tensor expected = result.to(at::kDouble).mul(bit(1) ? 1 : 0);
  if (bit(1)) {
    options = {.scale = 0.5, .accumulate = true, .bias = Framed(1, n, at::kFloat)[0]};
    expected = expected.add(options.bias);
  } else {
    result.fill_(NAN);
  }
  std::vector<Term> terms;
  for (const int64_t k : depths) {
    const Term& term =
        terms.emplace_back(Term{Framed(m, k, at::kBFloat16, bit(2)),
                                Framed(k, n, bit(3) ? at::kFloat : at::kBFloat16, bit(4))});
    expected = expected.addmm(term.a.to(at::kDouble), term.b.to(at::kDouble), 1, options.scale);
  }
  MultiplyAndSum(terms, result, options);
  ExpectClose(result, expected, bit(0) && CpuBf16Route() != Bf16Route::kLibTorch ? 2e-5 : 2e-2);
  EXPECT_EQ(at::Tensor(result._base()).isnan().logical_not().sum().item<int64_t>(), m * n);
}

TEST(Multiply, Bf16MatchesDoublesInEveryLayout) {
  ForEachBf16Route([] {
    for (int variant = 0; variant < 32; ++variant) {
      ExpectProduct(1, 1, {1}, variant);
      ExpectProduct(1, 83, {101, 3}, variant);
      for (int64_t m = 2; m <= 7; ++m) ExpectProduct(m, 17 * m, {31, 8}, variant);
      // More than one pass in depth, and more than one block of rows.
      ExpectProduct(19, 70, {1701, 64, 7}, variant);
      ExpectProduct(1061, 9, {34}, variant);
    }
    ExpectProduct(371, 67, {3301}, 0b01100);
  });
}

TEST(Multiply, RoundsTheOtherOperandToNearest) {
  const at::Tensor a = at::randn({9, 40}, at::kBFloat16);
  ForEachBf16Route([&] {
    for (const at::Tensor& b : {at::randn({40, 21}), at::randn({21, 40}).t()}) {
      const at::Tensor from_master = at::empty({9, 21});
      const at::Tensor from_copy = at::empty({9, 21});
      Multiply(a, b, from_master);
      Multiply(a, b.to(at::kBFloat16), from_copy);
      EXPECT_TRUE(from_master.equal(from_copy));
    }
  });
}

TEST(Rows, ConvertEveryBf16AsATenDoes) {
  if (!CanRunRows()) GTEST_SKIP();
  // Every bf16 and its neighbours in fp32, with the ties and their neighbours.
  const at::Tensor high = at::arange(-(1 << 15), 1 << 15, at::kInt).mul(1 << 16);
  for (const int low : {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff}) {
    const at::Tensor x = high.add(low).view(at::kFloat).slice(0, 3);
    const at::Tensor bits = at::empty(x.sizes(), at::kBFloat16);
    const at::Tensor back = at::empty(x.sizes());
    auto* halves = static_cast<uint16_t*>(bits.mutable_data_ptr());
    RoundRow(x.const_data_ptr<float>(), halves, x.numel());
    WidenRow(halves, back.mutable_data_ptr<float>(), x.numel());
    EXPECT_TRUE(back.allclose(x.to(at::kBFloat16).to(at::kFloat), 0, 0, /*equal_nan=*/true));
  }
}

}  // namespace
}  // namespace baton::kernels::internal
