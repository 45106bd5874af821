// A single-threaded fp32 matrix product, blocked and packed as gemm_blocks.h describes. It exists
// because MKL, which LibTorch calls, runs well below the processor's limit on AMD's cores, most of
// all with few rows.
#ifndef BATON_KERNELS_INTERNAL_SGEMM_H_
#define BATON_KERNELS_INTERNAL_SGEMM_H_

#include <cstdint>

namespace baton::kernels::internal {

// A matrix of floats. One of the two strides is 1.
struct Operand {
  Operand Transposed() const { return {data, column_stride, row_stride}; }
  Operand From(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }

  const float* data;
  int64_t row_stride;
  int64_t column_stride = 1;
};

// c[m, n] = scale * a[m, k] b[k, n], plus `bias` in each row, plus the old c if `accumulate`.
struct SgemmArguments {
  int64_t m, n, k;
  Operand a, b;
  float* c;
  int64_t c_stride;
  float scale = 1;
  bool accumulate = false;
  const float* bias = nullptr;
};

// Whether `Sgemm` is expected to beat LibTorch's BLAS on large matrices.
bool SgemmBeatsBlas();

// Computes c. Requires a positive k. An element's rounding depends on k alone, so cutting c into
// parts does not change the result.
void Sgemm(const SgemmArguments& arguments);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_SGEMM_H_
