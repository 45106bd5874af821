#include "baton/kernels/rms_norm.h"

#include "baton/kernels/internal/normalization.h"

namespace baton::kernels::internal {

at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  TORCH_CHECK(x.dim() > 0 && weight.dim() == 1 && weight.size(0) == x.size(-1),
              "RMSNorm takes x[..., width] and weight[width], but got ", x.sizes(), " and ",
              weight.sizes());
  return Normalize(x, {.weight = weight, .epsilon = epsilon, .centered = false});
}

}  // namespace baton::kernels::internal
