// The cosines and sines by which RoPE turns tokens on the CPU.
#ifndef BATON_KERNELS_INTERNAL_ROTATION_TABLE_H_
#define BATON_KERNELS_INTERNAL_ROTATION_TABLE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

namespace baton::kernels::internal {

// Matrices of [positions, frequencies]. Each angle is the fp32 product of the two.
struct RotationTable {
  std::vector<float> cos, sin;
};

// Returns the table, which the thread keeps until its next call. A model's layers ask for the same
// one in turn, so it is computed only if the values of the arguments have changed.
const RotationTable& RotationTableOf(std::span<const int64_t> positions,
                                     const at::Tensor& frequencies);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ROTATION_TABLE_H_
