#include "baton/kernels/rms_norm.h"

namespace baton::kernels::internal {

at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  const at::Tensor wide = x.to(c10::promoteTypes(x.scalar_type(), at::kFloat));
  return wide.mul(wide.square().mean(-1, true).add(epsilon).rsqrt()).mul(weight).to(x.scalar_type());
}

}  // namespace baton::kernels::internal
