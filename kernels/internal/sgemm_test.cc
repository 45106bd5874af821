#include "baton/kernels/internal/sgemm.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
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

float At(Operand x, int64_t row, int64_t column) {
  return *static_cast<const float*>(x.From(row, column).data);
}

std::vector<uint16_t> AsBf16(const std::vector<float>& integers) {
  std::vector<uint16_t> halves;
  halves.reserve(integers.size());
  for (const float value : integers) halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
  return halves;
}

// Tries each layout of a and b, and then the same b in bf16. The terms differ in their layouts.
void ExpectExact(int64_t m, int64_t n, const std::vector<int64_t>& depths, std::mt19937& random,
                 GemmFunction gemm = Sgemm) {
  const auto bias = Integers(n, random);
  for (size_t variant = 0; variant < 4; ++variant) {
    std::vector<std::vector<float>> matrices;
    const auto operand = [&](int64_t rows, int64_t columns, bool transposed) {
      const float* data = matrices.emplace_back(Integers(rows * columns, random)).data();
      return transposed ? Operand{data, false, 1, rows} : Operand{data, false, columns};
    };
    std::vector<GemmTerm> terms;
    for (const int64_t k : depths) {
      const size_t layout = variant + terms.size();
      terms.push_back({operand(m, k, (layout & 2) != 0), operand(k, n, (layout & 1) != 0), k});
    }
    auto c = Integers((m + 1) * (n + 3), random);  // The margins must stay as they are.
    const GemmArguments p = {.m = m,
                             .n = n,
                             .terms = terms,
                             .c = c.data(),
                             .c_stride = n + 3,
                             .scale = 0.5,
                             .accumulate = random() % 2 == 0,
                             .bias = random() % 2 == 0 ? bias.data() : nullptr};
    auto expected = c;
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        float sum = 0;
        for (const auto& [a, b, depth] : terms) {
          for (int64_t k = 0; k < depth; ++k) sum += At(a, i, k) * At(b, k, j);
        }
        float& out = expected[i * p.c_stride + j];
        out = p.scale * sum + (p.accumulate ? out : 0) + (p.bias != nullptr ? bias[j] : 0);
      }
    }
    SCOPED_TRACE(::testing::Message() << m << " x " << n << " x " << depths[0] << ", " << variant);
    const std::vector<float> before = c;
    gemm(p);
    ASSERT_TRUE(c == expected);

    std::vector<std::vector<uint16_t>> halves;
    for (size_t i = 0; i < terms.size(); ++i) {
      terms[i].b.data = halves.emplace_back(AsBf16(matrices[2 * i + 1])).data();
      terms[i].b.bf16 = true;
    }
    std::ranges::copy(before, c.begin());
    gemm(p);
    ASSERT_TRUE(c == expected) << "with b in bf16";
  }
}

TEST(Sgemm, MatchesThreeLoopsAtEveryEdge) {
  std::mt19937 random(1);
  ForEachVectorTarget([&] {
    for (const int m : {1, 2, 3, 4, 5, 6, 7, 8, 25}) {
      for (const int n : {1, 8, 9, 16, 17, 47, 63, 64, 65, 130}) {
        for (const int k : {1, 3, 16, 21, 639, 640, 641}) ExpectExact(m, n, {k}, random);
        ExpectExact(m, n, {21, 1, 40, 3}, random);
      }
    }
    // Several passes and blocks of rows.
    ExpectExact(1057, 70, {771, 8}, random);
  });
}

TEST(Sgemm, MatchesThreeLoopsOnSeveralThreads) {
  at::set_num_threads(3);
  std::mt19937 random(1);
  ForEachVectorTarget([&] {
    ExpectExact(8, 333, {700}, random, ParallelSgemm);
    // A ragged block of rows for each thread, and blocks too few to go round.
    for (const int m : {1001, 300}) ExpectExact(m, 70, {33}, random, ParallelSgemm);
    // The deepest pass, and one value more, alone and with a second term.
    for (const int k : {1016, 1024, 1025}) {
      ExpectExact(25, 70, {k}, random, ParallelSgemm);
      ExpectExact(25, 70, {k, 8}, random, ParallelSgemm);
    }
    // Several sweeps and passes, with a ragged last block and panel.
    ExpectExact(3317, 70, {650, 8}, random, ParallelSgemm);
  });
  at::set_num_threads(1);
}

}  // namespace
}  // namespace baton::kernels::internal
