#include "baton/kernels/projection.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/silu.h>

#include <vector>

#include "baton/kernels/linear.h"

namespace baton::kernels::internal {

at::Tensor Activate(const at::Tensor& x, Activation activation) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kGelu) return at::gelu(x, "tanh");
  TORCH_CHECK(x.size(-1) % 2 == 0, "SwiGLU takes an even width, but got ", x.sizes());
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  return at::silu(halves[0]).mul(halves[1]);
}

at::Tensor Project(const at::Tensor& x, const std::vector<Projection>& projections,
                   Activation activation) {
  TORCH_CHECK(!projections.empty(), "Project needs a projection");
  if (projections.size() == 1 && !projections[0].lora_a.defined() &&
      activation == Activation::kGelu) {
    return GeluLinear(x, projections[0].weight, projections[0].bias);
  }
  const at::Tensor input = Activate(x, activation);
  std::vector<at::Tensor> parts;
  for (const Projection& p : projections) {
    at::Tensor y = Linear(input, p.weight, p.bias);
    if (p.lora_a.defined()) y = y.add(Linear(Linear(input, p.lora_a), p.lora_b), p.lora_scale);
    parts.push_back(y);
  }
  return parts.size() == 1 ? parts[0] : at::cat(parts, -1);
}

}  // namespace baton::kernels::internal
