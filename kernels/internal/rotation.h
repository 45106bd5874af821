// RoPE on the queries and keys of a joint tensor, in four of ATen's kernels each way. Backward
// keeps only the cosines and sines.
#ifndef BATON_KERNELS_INTERNAL_ROTATION_H_
#define BATON_KERNELS_INTERNAL_ROTATION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::kernels::internal {

// A contiguous copy of x[rows, length, heads, head size] in which the first `count` heads have
// turned by angles[rows or 1, length, head size / 2]. It is computed in at least fp32. The angles
// get no gradient.
at::Tensor RotateFirstHeads(const at::Tensor& x, int64_t count, const at::Tensor& angles);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ROTATION_H_
