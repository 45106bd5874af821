// Vectorized softmax of a row, or of each column of a matrix. It computes and rounds as rows.h
// does.
#ifndef BATON_KERNELS_INTERNAL_SOFTMAX_H_
#define BATON_KERNELS_INTERNAL_SOFTMAX_H_

#include <cmath>
#include <cstdint>

#include "baton/kernels/internal/row.h"

namespace baton::kernels::internal {

// The sum of exp(scale · x) is exp(shift) · total.
struct Denominator {
  double Log() const { return shift + std::log(total); }

  double shift, total;
};

// Sets y = softmax(scale · x), for a positive scale, unless y is null. x is overwritten, and may be
// y.
Denominator SoftmaxRow(float* x, float scale, Row y, int64_t n);

// `SoftmaxColumns` works on whole strips of up to this many columns.
inline constexpr int64_t kSoftmaxStrip = 64;

// x, y, dy and dx are matrices of [rows, columns]. Their rows are `stride` apart, and have room for
// whole strips. Columns that only fill the last strip are overwritten.
struct SoftmaxColumnsArguments {
  int64_t rows, columns, stride;
  // Column j is masked outside the rows first[j] to last[j], inclusive, and has at least one row
  // that is not. Both arrays also have entries for the columns that fill the last strip.
  const int32_t *first, *last;
  float scale;  // Positive.
  float* x;     // Overwritten.
  Row y;
  // For a backward pass: the gradient of y, and where to put that of x. dx has the type of y.
  const float* dy = nullptr;
  Row dx;
};

// Sets each column of y to softmax(scale · x), with zeros where it is masked. Masked values of x
// are ignored. A NaN or +infinity among the others makes the whole column NaN, as in ATen's masked
// softmax. All of dy counts, masked or not. Each column has a lane of a vector to itself, so short
// columns need no reductions across lanes and leave no tails.
void SoftmaxColumns(const SoftmaxColumnsArguments& arguments);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_SOFTMAX_H_
