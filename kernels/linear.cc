#include "baton/kernels/linear.h"

#include "baton/kernels/projection.h"

namespace baton::kernels {

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return internal::Project(x, {{.weight = weight, .bias = bias}});
}

at::Tensor GeluLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return internal::Project(x, {{.weight = weight, .bias = bias}}, internal::Activation::kGelu);
}

}  // namespace baton::kernels
