// The arguments of Baton's own matrix products: `Sgemm`, `Bf16Gemm` and `AmxGemm`.
//
//   const GemmTerm term = {.a = {x, /*bf16=*/true, k}, .b = {weight, false, 1, k}, .depth = k};
//   Bf16Gemm({.m = m, .n = n, .terms = {&term, 1}, .c = y, .c_stride = n});
#ifndef BATON_KERNELS_INTERNAL_GEMM_H_
#define BATON_KERNELS_INTERNAL_GEMM_H_

#include <cstdint>
#include <span>

namespace baton::kernels::internal {

// A matrix of bf16 or fp32 elements. One of the two strides is 1.
struct Operand {
  int64_t element_size() const { return bf16 ? 2 : 4; }
  Operand Transposed() const { return {data, bf16, column_stride, row_stride}; }
  Operand From(int64_t row, int64_t column) const {
    const int64_t offset = (row * row_stride + column * column_stride) * element_size();
    return {static_cast<const char*>(data) + offset, bf16, row_stride, column_stride};
  }

  const void* data;
  bool bf16;
  int64_t row_stride;
  int64_t column_stride = 1;
};

// The product of a[m, depth] and b[depth, n], with a positive depth.
struct GemmTerm {
  Operand a, b;
  int64_t depth;
};

// c[m, n] = scale * the sum of the terms, plus `bias` in each row, plus the old c if `accumulate`.
struct GemmArguments {
  int64_t m, n;
  std::span<const GemmTerm> terms;
  void* c;
  int64_t c_stride;
  bool c_bf16 = false;
  float scale = 1;
  bool accumulate = false;
  const float* bias = nullptr;
  // A hint that the three matrices are small, and in this core's cache.
  bool in_cache = false;
};

using GemmFunction = void (*)(const GemmArguments&);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_GEMM_H_
