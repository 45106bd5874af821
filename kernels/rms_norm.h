// RMSNorm over the last dimension: x / sqrt(mean(x²) + epsilon) · weight, computed in fp32.
//
//   at::Tensor y = RmsNorm(x, norm->weight, 1e-6);
#ifndef BATON_KERNELS_RMS_NORM_H_
#define BATON_KERNELS_RMS_NORM_H_

#include <ATen/core/Tensor.h>

namespace baton::kernels::internal {

// Takes x[..., width] and weight[width].
at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_RMS_NORM_H_
