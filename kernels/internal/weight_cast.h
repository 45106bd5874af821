// Casts a weight as the CPU's products do, so that a stored bf16 copy of it gives their results.
#ifndef BATON_KERNELS_INTERNAL_WEIGHT_CAST_H_
#define BATON_KERNELS_INTERNAL_WEIGHT_CAST_H_

#include <ATen/core/Tensor.h>

namespace baton::kernels::internal {

// `weight.to(type)`, except that a floating-point matrix on the CPU goes to bf16 by `Dither`.
// Gradients pass through unchanged, as they do through `to`.
at::Tensor CastWeight(const at::Tensor& weight, at::ScalarType type);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_WEIGHT_CAST_H_
