// The global norm of gradients, and clipping to it as `clip_grad_norm_` does.
//
//   const double norm = std::sqrt(SumOfSquares(gradients).item<double>());
//   for (const at::Tensor& gradient : gradients) gradient.mul_(ClipFactor(norm, 1.0));
#ifndef BATON_MODULE_INTERNAL_GRADIENT_NORM_H_
#define BATON_MODULE_INTERNAL_GRADIENT_NORM_H_

#include <ATen/core/Tensor.h>

#include <vector>

namespace baton::module::internal {

// Returns the sum of the squares of all elements, dense or sparse, as a double scalar on the
// tensors' device. Does not wait for the device.
at::Tensor SumOfSquares(const std::vector<at::Tensor>& tensors);

// Returns the factor that scales gradients of norm `norm` down to a norm of at most `clip`. A
// `clip` of 0 is no limit.
double ClipFactor(double norm, double clip);
// Computes that factor on the device of `norm`. `clip` must be above 0.
at::Tensor ClipFactor(const at::Tensor& norm, double clip);

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_GRADIENT_NORM_H_
