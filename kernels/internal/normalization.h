// LayerNorm and RMSNorm over the last dimension, computed in fp32 with a backward of one pass.
#ifndef BATON_KERNELS_INTERNAL_NORMALIZATION_H_
#define BATON_KERNELS_INTERNAL_NORMALIZATION_H_

#include <ATen/core/Tensor.h>

namespace baton::kernels::internal {

// LayerNorm if `centered`, and otherwise RMSNorm, which has no bias. The result has the type of x.
at::Tensor Normalize(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon, bool centered);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_NORMALIZATION_H_
