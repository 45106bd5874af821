#include "baton/nn/norm.h"

#include "baton/kernels/internal/normalization.h"
#include "baton/kernels/layer_norm.h"
#include "baton/kernels/rms_norm.h"
#include "baton/nn/internal/initialization.h"

namespace baton::nn {
namespace {

at::Tensor FusedBranch(at::Tensor& stream, const at::Tensor& previous,
                       const kernels::internal::NormParameters& norm) {
  const auto [sum, normalized] = kernels::internal::AddAndNormalize(stream, previous, norm);
  stream = sum;
  return normalized;
}

}  // namespace

at::Tensor Norm::Branch(at::Tensor& stream, const at::Tensor& previous) const {
  if (previous.defined()) stream = stream.add(previous);
  return forward(stream);
}

LayerNorm::LayerNorm(int64_t width, double epsilon)
    : epsilon_(epsilon),
      weight_(register_parameter("weight", internal::ConstantVector(width, 1))),
      bias_(register_parameter("bias", internal::ConstantVector(width, 0))) {}

at::Tensor LayerNorm::forward(const at::Tensor& x) const {
  return kernels::LayerNorm(x, weight_, bias_, epsilon_);
}

at::Tensor LayerNorm::Branch(at::Tensor& stream, const at::Tensor& previous) const {
  return FusedBranch(stream, previous, {weight_, bias_, epsilon_, /*centered=*/true});
}

RmsNorm::RmsNorm(int64_t width, double epsilon)
    : epsilon_(epsilon),
      weight_(register_parameter("weight", internal::ConstantVector(width, 1))) {}

at::Tensor RmsNorm::forward(const at::Tensor& x) const {
  return kernels::internal::RmsNorm(x, weight_, epsilon_);
}

at::Tensor RmsNorm::Branch(at::Tensor& stream, const at::Tensor& previous) const {
  return FusedBranch(stream, previous, {weight_, {}, epsilon_, /*centered=*/false});
}

}  // namespace baton::nn
