// A matrix product that multiplies in bf16 and sums in fp32, for AVX512-BF16.
//
//   const Bf16Term term = {.a = {x, /*bf16=*/true, k}, .b = {weight, false, 1, k}, .depth = k};
//   Bf16Gemm({.m = m, .n = n, .terms = {&term, 1}, .c = y, .c_stride = n});
//
// ATen's bf16 product takes only bf16 operands and rounds its result. This one rounds an fp32
// operand by `Dither` as it packs it, so that a master weight needs no bf16 copy, and adds to an
// fp32 gradient.
#ifndef BATON_KERNELS_INTERNAL_BF16_GEMM_H_
#define BATON_KERNELS_INTERNAL_BF16_GEMM_H_

#include <cstdint>
#include <span>

namespace baton::kernels::internal {

// A matrix of bf16 or fp32 elements. One of the two strides is 1.
struct MixedOperand {
  int64_t element_size() const { return bf16 ? 2 : 4; }
  MixedOperand Transposed() const { return {data, bf16, column_stride, row_stride}; }
  MixedOperand From(int64_t row, int64_t column) const {
    const int64_t offset = (row * row_stride + column * column_stride) * element_size();
    return {static_cast<const char*>(data) + offset, bf16, row_stride, column_stride};
  }

  const void* data;
  bool bf16;
  int64_t row_stride;
  int64_t column_stride = 1;
};

// The product of a[m, depth] and b[depth, n], with a positive depth.
struct Bf16Term {
  MixedOperand a, b;
  int64_t depth;
};

// c[m, n] = scale * the sum of the terms, plus `bias` in each row, plus the old c if `accumulate`.
struct Bf16GemmArguments {
  int64_t m, n;
  std::span<const Bf16Term> terms;
  void* c;
  int64_t c_stride;
  bool c_bf16 = false;
  float scale = 1;
  bool accumulate = false;
  const float* bias = nullptr;
  // A hint that the three matrices are small, and in this core's cache.
  bool in_cache = false;
};

using Bf16GemmFunction = void (*)(const Bf16GemmArguments&);

// Whether the processor has the AVX-512 instructions that `Bf16Gemm` needs.
bool CanRunBf16Gemm();

// Computes c on the calling thread. Requires `CanRunBf16Gemm` and at least one term. A bf16 result
// is rounded once.
void Bf16Gemm(const Bf16GemmArguments& arguments);

// Computes the same bits as `Bf16Gemm`, on LibTorch's intra-op threads.
void ParallelBf16Gemm(const Bf16GemmArguments& arguments);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_BF16_GEMM_H_
