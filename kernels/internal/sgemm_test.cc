#include "baton/kernels/internal/sgemm.h"

#include <random>
#include <vector>

#include "baton/kernels/internal/each_target.h"
#include "gtest/gtest.h"

namespace baton::kernels::internal {
namespace {

// Small integers, whose products and sums are exact.
std::vector<float> Integers(int64_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 9) - 4;
  return values;
}

void ExpectExact(int64_t m, int64_t n, int64_t k, std::mt19937& random) {
  const auto a = Integers(m * k, random);
  const auto b = Integers(k * n, random);
  const auto bias = Integers(n, random);
  for (int variant = 0; variant < 4; ++variant) {
    auto c = Integers((m + 1) * (n + 3), random);  // The margins must stay as they are.
    const SgemmArguments p = {m,
                              n,
                              k,
                              variant / 2 == 0 ? Operand{a.data(), k} : Operand{a.data(), 1, m},
                              variant % 2 == 0 ? Operand{b.data(), n} : Operand{b.data(), 1, k},
                              c.data(),
                              n + 3,
                              0.5,
                              random() % 2 == 0,
                              random() % 2 == 0 ? bias.data() : nullptr};
    auto expected = c;
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        float sum = 0;
        for (int64_t l = 0; l < k; ++l) sum += *p.a.From(i, l).data * *p.b.From(l, j).data;
        float& out = expected[i * p.c_stride + j];
        out = p.scale * sum + (p.accumulate ? out : 0) + (p.bias != nullptr ? bias[j] : 0);
      }
    }
    Sgemm(p);
    ASSERT_TRUE(c == expected) << m << " x " << n << " x " << k << ", variant " << variant;
  }
}

TEST(Sgemm, MatchesThreeLoopsAtEveryEdge) {
  std::mt19937 random(1);
  ForEachVectorTarget([&] {
    for (const int m : {1, 2, 3, 4, 5, 6, 7, 8, 25}) {
      for (const int n : {1, 8, 9, 16, 17, 47, 63, 64, 65, 130}) {
        for (const int k : {1, 3, 16, 21, 384, 385}) ExpectExact(m, n, k, random);
      }
    }
    ExpectExact(516, 65, 384, random);
    ExpectExact(517, 70, 771, random);
  });
}

}  // namespace
}  // namespace baton::kernels::internal
