// Dropout on the CPU, with a counter-based mask: whether an element is kept is a hash of a seed and
// the element's row and column. ATen draws its mask from one generator on one thread, and keeps it
// for backward. This one is computed in parallel wherever it is needed, and a rank that holds some
// of the columns computes only those.
#ifndef BATON_KERNELS_INTERNAL_DROPOUT_H_
#define BATON_KERNELS_INTERNAL_DROPOUT_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::kernels::internal {

struct DropoutMask {
  double probability = 0;  // That an element is dropped.
  int64_t seed = 0;
  int64_t first_column = 0;  // Where the matrix's columns start among those of the mask.
};

// Draws a seed from the CPU's default generator. It is below 2^53, so a double can hold it.
int64_t DrawMaskSeed();

// Returns the mask of `x`, whose last dimension is the columns: 0 or 1 in the type of x.
at::Tensor MaskOf(const at::Tensor& x, const DropoutMask& mask);

// Returns `matrix` times its mask, and does not scale up what is kept. `matrix` must hold no graph.
at::Tensor Masked(const at::Tensor& matrix, const DropoutMask& mask);

// Adds `Masked(matrix, mask)` to the contiguous `sum`, which has the matrix's type.
void AddMasked(const at::Tensor& matrix, const DropoutMask& mask, const at::Tensor& sum);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_DROPOUT_H_
