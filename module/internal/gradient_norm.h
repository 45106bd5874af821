// The global norm of gradients, and clipping to it as `clip_grad_norm_` does.
//
//   const double norm = std::sqrt(SumOfSquares(gradients).item<double>());
//   for (const at::Tensor& gradient : gradients) gradient.mul_(ClipFactor(norm, 1.0));
#ifndef BATON_MODULE_INTERNAL_GRADIENT_NORM_H_
#define BATON_MODULE_INTERNAL_GRADIENT_NORM_H_

#include <ATen/core/Tensor.h>

#include <vector>

namespace baton::module::internal {

// Of all elements, dense or sparse, as a double on the tensors' device. Waits for no device.
at::Tensor SumOfSquares(const std::vector<at::Tensor>& tensors);

// What brings gradients of `norm` down to at most `clip`. A `clip` of 0 is no limit.
double ClipFactor(double norm, double clip);
// The same on the device, for a `clip` above 0.
at::Tensor ClipFactor(const at::Tensor& norm, double clip);

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_GRADIENT_NORM_H_
