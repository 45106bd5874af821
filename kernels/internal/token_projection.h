// `Project` for one token with no gradient, as in generation. Its time goes into reading the
// weights, and whatever else runs finds the caches emptied by them. So this makes no tensor but the
// result, and wakes the threads once for all the projections.
#ifndef BATON_KERNELS_INTERNAL_TOKEN_PROJECTION_H_
#define BATON_KERNELS_INTERNAL_TOKEN_PROJECTION_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "baton/kernels/projection.h"

namespace baton::kernels::internal {

// Whether x is one token, and the tensors are contiguous, fp32 or bf16, and include no adapter.
bool CanProjectToken(const at::Tensor& x, const std::vector<Projection>& projections);

// Requires `CanProjectToken`, and shapes that match. The result has the type of x, and the weights
// are not rounded to it.
at::Tensor ProjectToken(const at::Tensor& x, const std::vector<Projection>& projections,
                        Activation activation);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_TOKEN_PROJECTION_H_
