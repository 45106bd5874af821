// `at::layer_norm` over the last dimension, with a backward of one pass, which a split backward
// need not repeat for the parameters.
//
//   at::Tensor y = kernels::LayerNorm(x, norm->weight, norm->bias);
//
// Anything but fp32 or bf16 on a CPU is left to ATen.
#ifndef BATON_KERNELS_LAYER_NORM_H_
#define BATON_KERNELS_LAYER_NORM_H_

#include <ATen/core/Tensor.h>

namespace baton::kernels {

// Normalizes x[..., width], then multiplies by weight[width] and adds bias[width], either of which
// may be undefined. The result has the type of x. Throws `c10::Error` if the shapes do not match.
at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon = 1e-5);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_LAYER_NORM_H_
