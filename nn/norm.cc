#include "baton/nn/norm.h"

#include "baton/kernels/layer_norm.h"
#include "baton/kernels/rms_norm.h"
#include "baton/nn/internal/initialization.h"

namespace baton::nn {

LayerNorm::LayerNorm(int64_t width, double epsilon)
    : epsilon_(epsilon),
      weight_(register_parameter("weight", internal::ConstantVector(width, 1))),
      bias_(register_parameter("bias", internal::ConstantVector(width, 0))) {}

at::Tensor LayerNorm::forward(const at::Tensor& x) const {
  return kernels::LayerNorm(x, weight_, bias_, epsilon_);
}

RmsNorm::RmsNorm(int64_t width, double epsilon)
    : epsilon_(epsilon),
      weight_(register_parameter("weight", internal::ConstantVector(width, 1))) {}

at::Tensor RmsNorm::forward(const at::Tensor& x) const {
  return kernels::internal::RmsNorm(x, weight_, epsilon_);
}

}  // namespace baton::nn
