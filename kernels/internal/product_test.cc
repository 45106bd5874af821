#include "baton/kernels/internal/product.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randn.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "baton/kernels/internal/parity.h"
#include "baton/kernels/internal/sgemm.h"
#include "baton/kernels/internal/weight_cast.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

// Values that bf16 holds exactly, inside a border of NaNs that no product may read or write.
// If `aligned`, each row starts a cache line, as rows do that AMX reads and writes in place.
at::Tensor Framed(int64_t rows, int64_t columns, at::ScalarType type, bool aligned,
                  bool transposed = false) {
  if (transposed) return Framed(columns, rows, type, aligned).t();
  const int64_t width = aligned ? (columns / 32 + 2) * 32 : columns + 3;
  const at::Tensor frame = at::empty({rows + 2, width}, type).fill_(NAN);
  return frame.narrow(0, 1, rows)
      .narrow(1, aligned ? 32 : 1, columns)
      .copy_(at::randn({rows, columns}, at::kBFloat16));
}

// Each bit of `variant` chooses a type, a transposition or an option. `type` is that of a.
void ExpectProduct(int64_t m, int64_t n, const std::vector<int64_t>& depths, int variant,
                   at::ScalarType type = at::kBFloat16) {
  SCOPED_TRACE(::testing::Message() << m << " by " << n << ", variant " << variant);
  const auto bit = [variant](int i) { return (variant >> i & 1) != 0; };
  const at::Tensor result = Framed(m, n, bit(0) ? at::kFloat : at::kBFloat16, bit(5));
  ProductOptions options;
  at::Tensor expected = result.to(at::kDouble).mul(bit(1) ? 1 : 0);
  if (bit(1)) {
    options = {.scale = 0.5, .accumulate = true, .bias = Framed(1, n, at::kFloat, false)[0]};
    expected = expected.add(options.bias);
  } else {
    result.fill_(NAN);
  }
  std::vector<Term> terms;
  for (const int64_t k : depths) {
    const Term& term =
        terms.emplace_back(Term{Framed(m, k, type, bit(5), bit(2)),
                                Framed(k, n, bit(3) ? at::kFloat : at::kBFloat16, bit(5), bit(4))});
    expected = expected.addmm(term.a.to(at::kDouble), term.b.to(at::kDouble), 1, options.scale);
  }
  MultiplyAndSum(terms, result, options);
  ExpectClose(result, expected, bit(0) ? 2e-5 : 2e-2);
  EXPECT_EQ(at::Tensor(result._base()).isnan().logical_not().sum().item<int64_t>(), m * n);
}

TEST(Multiply, Bf16MatchesDoublesInEveryLayout) {
  ForEachBf16Route([] {
    for (int variant = 0; variant < 64; ++variant) {
      ExpectProduct(1, 1, {1}, variant);
      ExpectProduct(1, 83, {101, 3}, variant);
      for (int64_t m = 2; m <= 7; ++m) ExpectProduct(m, 17 * m, {31, 8}, variant);
      ExpectProduct(80, 101, {64, 8, 96}, variant);
      // More than one pass in depth, and for AVX-512 more than one block of rows.
      ExpectProduct(19, 70, {1701, 64, 7}, variant);
      ExpectProduct(1061, 9, {34}, variant);
    }
    ExpectProduct(371, 67, {3301}, 0b001100);
    // For AMX, several passes, panels and blocks of rows and columns, with a packed and in place.
    ExpectProduct(450, 330, {3200}, 0b001111);
    ExpectProduct(1072, 2101, {1056, 1056}, 0b101011);
    // Large enough to be written past the cache.
    ExpectProduct(400, 1000, {32}, 0b100001);
  });
}

TEST(Multiply, Fp32MatchesDoublesInEveryLayout) {
  // The odd variants have an fp32 result.
  for (int variant = 1; variant < 64; variant += 2) {
    // 8 rows are the fewest that `Sgemm` takes, unless b is in bf16.
    for (const int64_t m : {1, 2, 7, 8}) ExpectProduct(m, 83, {101, 3}, variant, at::kFloat);
    ExpectProduct(5, 1, {1, 9}, variant, at::kFloat);
    ExpectProduct(20, 33, {17, 0, 9}, variant, at::kFloat);
    ExpectProduct(80, 101, {61, 1, 96}, variant, at::kFloat);
    ExpectProduct(19, 70, {1701, 64, 7}, variant, at::kFloat);
  }
}

TEST(Multiply, Fp32MatchesDoublesOnExpandedOperands) {
  const auto expansions = [](int64_t rows, int64_t columns) {
    return std::vector{at::randn({1, columns}).expand({rows, columns}),
                       at::randn({rows, 1}).expand({rows, columns}),
                       at::randn({1, 1}).expand({rows, columns})};
  };
  for (const at::Tensor& a : expansions(19, 37)) {
    for (const at::Tensor& b : expansions(37, 70)) {
      const at::Tensor result = at::empty({19, 70}).fill_(NAN);
      Multiply(a, b, result);
      ExpectClose(result, a.to(at::kDouble).mm(b.to(at::kDouble)));
    }
  }
}

TEST(Multiply, Bf16MatchesDoublesOnSeveralThreads) {
  at::set_num_threads(3);
  ForEachBf16Route([] {
    for (int variant = 0; variant < 32; ++variant) {
      ExpectProduct(7, 333, {600}, variant);
      // Several sweeps and passes, with a ragged last block and panel.
      ExpectProduct(3317, 70, {1700, 8}, variant);
    }
    // So wide that the sums which wait between passes limit the rows of a sweep.
    ExpectProduct(400, 8200, {1700}, 0);
  });
  at::set_num_threads(1);
}

// Multiplies an a of `type`, in both its layouts, into a result of `result_type`.
void ExpectTheBitsOfOneThread(at::ScalarType type, at::ScalarType result_type) {
  at::set_num_threads(1);
  const at::Tensor b = at::randn({1800, 200});
  for (const at::Tensor& a : {at::randn({1100, 1800}, type), at::randn({1800, 1100}, type).t()}) {
    const at::Tensor alone = at::empty({1100, 200}, result_type);
    Multiply(a, b, alone);
    for (const int threads : {2, 5, 16}) {
      const at::Tensor shared = at::empty({1100, 200}, result_type).fill_(NAN);
      at::set_num_threads(threads);
      Multiply(a, b, shared);
      at::set_num_threads(1);
      EXPECT_TRUE(shared.equal(alone)) << threads << " threads";
    }
  }
}

TEST(Multiply, StolenTilesGiveTheBitsOfOneThread) {
  if (SgemmBeatsBlas()) ExpectTheBitsOfOneThread(at::kFloat, at::kFloat);
  ForEachBf16Route([] {
    if (CpuBf16Route() != Bf16Route::kAvx512) return;
    ExpectTheBitsOfOneThread(at::kBFloat16, at::kFloat);
    ExpectTheBitsOfOneThread(at::kBFloat16, at::kBFloat16);
  });
}

TEST(SumRows, MatchesDoublesWithTheSameBitsOnAnyThreads) {
  at::set_num_threads(1);
  for (const int64_t rows : {0, 1, 128, 129, 1000}) {
    const at::Tensor matrix = at::randn({rows, 301}, at::kBFloat16);
    const at::Tensor alone = SumRows(matrix);
    ExpectClose(alone, matrix.to(at::kDouble).sum(0));
    at::set_num_threads(3);
    EXPECT_TRUE(SumRows(matrix).equal(alone));
    at::set_num_threads(1);
  }
}

TEST(Multiply, RoundsTheOtherOperandAsCastWeightDoes) {
  const at::Tensor a = at::randn({9, 72}, at::kBFloat16);
  ForEachBf16Route([&] {
    for (const at::Tensor& b : {at::randn({72, 85}), at::randn({85, 72}).t()}) {
      const at::Tensor from_master = at::empty({9, 85});
      const at::Tensor from_copy = at::empty({9, 85});
      Multiply(a, b, from_master);
      Multiply(a, CastWeight(b, at::kBFloat16), from_copy);
      EXPECT_TRUE(from_master.equal(from_copy));
    }
  });
}

TEST(Multiply, KeepsANanWeightWhosePayloadIsAllOnes) {
  const at::Tensor a = at::randn({9, 40}, at::kBFloat16);
  ForEachBf16Route([&] {
    for (const int bits : {0x7fffffff, -1}) {
      const at::Tensor result = at::empty({9, 21});
      Multiply(a, at::empty({40, 21}, at::kInt).fill_(bits).view(at::kFloat), result);
      EXPECT_TRUE(result.isnan().all().item<bool>());
    }
  });
}

}  // namespace
}  // namespace baton::kernels::internal
