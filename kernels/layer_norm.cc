#include "baton/kernels/layer_norm.h"

#include "baton/kernels/internal/normalization.h"

namespace baton::kernels {

at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon) {
  return internal::Normalize(x, {weight, bias, epsilon, /*centered=*/true});
}

}  // namespace baton::kernels
