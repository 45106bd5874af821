// LayerNorm and RMSNorm over the last dimension, computed in fp32 with a backward of one pass.
#ifndef BATON_KERNELS_INTERNAL_NORMALIZATION_H_
#define BATON_KERNELS_INTERNAL_NORMALIZATION_H_

#include <ATen/core/Tensor.h>

namespace baton::kernels::internal {

struct NormParameters {
  at::Tensor weight, bias;  // RMSNorm has no bias.
  double epsilon;
  bool centered;  // LayerNorm, and otherwise RMSNorm.
};

// Returns the norm of x, in the type of x.
at::Tensor Normalize(const at::Tensor& x, const NormParameters& norm);

struct NormalizedSum {
  at::Tensor sum, normalized;
};

// A step along a residual stream, in one pass each way. Returns sum = x + branch, or x if the
// branch is undefined, and the norm of that sum. The norm is meant for a matrix product, so under
// autocast it may be in the product's type. Do not change `sum` in place.
NormalizedSum AddAndNormalize(const at::Tensor& x, const at::Tensor& branch,
                              const NormParameters& norm);

// x + branch, without the copy that ATen makes on the CPU when their types differ.
at::Tensor AddBranch(const at::Tensor& x, const at::Tensor& branch);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_NORMALIZATION_H_
