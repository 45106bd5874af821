// `at::linear`, with a faster product, and with gradients that accumulate in place.
//
//   at::Tensor hidden = kernels::Linear(x, up->weight, up->bias);
//   at::Tensor y = kernels::GeluLinear(hidden, down->weight, down->bias);
//
// Where a parameter has a `module::GradientSink`, its gradient goes straight there, and a split
// backward can put that work off. Devices other than the CPU and CUDA are left to ATen.
#ifndef BATON_KERNELS_LINEAR_H_
#define BATON_KERNELS_LINEAR_H_

#include <ATen/core/Tensor.h>

namespace baton::kernels {

// Returns x weightᵀ + bias, for x[..., in], weight[out, in] and, optionally, bias[out]. Throws
// `c10::Error` for shapes or types that `at::linear` refuses.
at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});

// Returns `Linear(at::gelu(x, "tanh"), weight, bias)`. It keeps only x for backward, and not the
// GELU's result too, which halves the memory.
at::Tensor GeluLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});

}  // namespace baton::kernels

#endif  // BATON_KERNELS_LINEAR_H_
