// A single-threaded fp32 matrix product for AVX2 and AVX-512. It exists because MKL, which LibTorch
// calls, runs well below the processor's limit on AMD's cores, most of all with few rows.
#ifndef BATON_KERNELS_INTERNAL_SGEMM_H_
#define BATON_KERNELS_INTERNAL_SGEMM_H_

#include <cstdint>

namespace baton::kernels::internal {

struct TileKernels;

// One of the two strides is 1.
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

bool CanRunSgemm();

// Whether it is also expected to beat LibTorch's BLAS on large matrices.
bool SgemmBeatsBlas();

// Requires `CanRunSgemm` and a positive k. An element's rounding depends on k alone, so cutting c
// into parts does not change the result. By default it uses the widest instructions that there are.
void Sgemm(const SgemmArguments& arguments, const TileKernels* kernels = nullptr);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_SGEMM_H_
