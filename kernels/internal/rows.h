// Vectorized passes over rows of `n` values. They compute in fp32, at the processor's full width,
// and round to the nearest bf16 where they store one. A subnormal bf16 result may become zero.
#ifndef BATON_KERNELS_INTERNAL_ROWS_H_
#define BATON_KERNELS_INTERNAL_ROWS_H_

#include <cstdint>

#include "baton/kernels/internal/row.h"

namespace baton::kernels::internal {

// Rows that are `stride` values apart.
struct StridedRows {
  Row first;
  int64_t stride;
};

void CopyRow(ConstRow x, Row y, int64_t n);
void CopyRows(StridedRows x, StridedRows y, int64_t rows, int64_t n);

// sum = x + y. `sum` may be x or y.
void AddRows(ConstRow x, ConstRow y, Row sum, int64_t n);

// y[i] += x · matrix[i], for `rows` rows that are `stride` apart.
void AddDotProducts(const float* x, ConstRow matrix, int64_t stride, int64_t rows, float* y,
                    int64_t n);

// y = the sum of weights[i] · matrix[i], for a contiguous matrix[rows, n].
void MixRows(const float* weights, ConstRow matrix, int64_t rows, float* y, int64_t n);

// The tanh form of GELU. Its backward sets dx, which may be dy, and also y unless that is null.
void GeluRow(ConstRow x, Row y, int64_t n);
void GeluRowBackward(ConstRow x, ConstRow dy, Row dx, Row y, int64_t n);

// y = silu(x[0, n)) · x[n, 2n). Its backward sets the 2n values of dx, and y unless that is null.
void SwiGluRow(ConstRow x, Row y, int64_t n);
void SwiGluRowBackward(ConstRow x, ConstRow dy, Row dx, Row y, int64_t n);

// A row of a dropout mask. Element i is 0 with the given probability and otherwise 1, as decided by
// a hash of `key` and `first + i`.
struct RowMask {
  uint64_t key;
  int64_t first;
  double probability;
};

// y = mask · x + addend. `addend` may be null or y.
void MaskRow(const RowMask& mask, ConstRow x, ConstRow addend, Row y, int64_t n);

// n angles for each row, `stride` apart. A `sign` of -1 negates them.
struct Angles {
  const float *cos, *sin;
  int64_t stride;
  float sign;
};

// RoPE, for rows of 2n values: turns each pair (x[i], x[n + i]) by the row's angle i. y may be x.
void RotateRows(StridedRows x, const Angles& angles, StridedRows y, int64_t rows, int64_t n);

struct Normalization {
  bool centered;  // LayerNorm subtracts the mean, and RMSNorm does not.
  float epsilon;
};

// LayerNorm or RMSNorm of one row. Backward sets dx to the gradient plus `bypass`, and adds to
// `dweight` and `dbias`. `bias`, `bypass`, `dweight` and `dbias` may be null.
void NormalizeRow(Normalization norm, ConstRow x, const float* weight, const float* bias, Row y,
                  int64_t n);
void NormalizeRowBackward(Normalization norm, ConstRow x, const float* weight, ConstRow dy,
                          ConstRow bypass, Row dx, float* dweight, float* dbias, int64_t n);

// The settings of one AdamW update. `rate` is the learning rate.
struct AdamWStep {
  double rate, beta1, beta2, epsilon, weight_decay, gradient_factor;
  int64_t step;  // From 1.
};

// Updates `parameter` and its two moments, `average` and `square`, in place.
void AdamWRow(const AdamWStep& step, const float* gradient, float* parameter, float* average,
              float* square, int64_t n);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ROWS_H_
