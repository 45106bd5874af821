#include "baton/kernels/internal/activation.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <vector>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels::internal {
namespace {

at::Tensor ReferenceBackward(const at::Tensor& x, Activation activation, const at::Tensor& dy,
                             at::Tensor* y) {
  if (activation != Activation::kSwiGlu) {
    if (y != nullptr) *y = Activate(x, activation);
    return activation == Activation::kGelu ? at::gelu_backward(dy, x, "tanh") : dy;
  }
  at::Tensor dx = at::empty(x.sizes(), x.options());
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  std::vector<at::Tensor> gradients = dx.chunk(2, -1);
  const at::Tensor gate = at::silu(halves[0]);
  at::mul_out(gradients[1], dy, gate);
  at::silu_backward_out(gradients[0], dy.mul_(halves[1]), halves[0]);
  if (y != nullptr) *y = gate.mul_(halves[1]);
  return dx;
}

}  // namespace

at::Tensor Activate(const at::Tensor& x, Activation activation) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kGelu) return at::gelu(x, "tanh");
  TORCH_CHECK(x.size(-1) % 2 == 0, "SwiGLU takes an even width, but got ", x.sizes());
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  return at::silu(halves[0]).mul(halves[1]);
}

at::Tensor ActivateMatrix(const at::Tensor& x, Activation activation) {
  if (activation == Activation::kNone || !HasFloatRows(x)) return Activate(x, activation);
  const bool gelu = activation == Activation::kGelu;
  const int64_t width = gelu ? x.size(1) : x.size(1) / 2;
  const at::Tensor dense = x.contiguous();
  at::Tensor y = at::empty({x.size(0), width}, x.options());
  const FloatRows in(dense), out(y);
  BalancedFor(x.size(0), x.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) (gelu ? GeluRow : SwiGluRow)(in[i], out[i], width);
  });
  return y;
}

at::Tensor ActivateMatrixBackward(const at::Tensor& x, Activation activation, const at::Tensor& dy,
                                  at::Tensor* y) {
  if (activation == Activation::kNone || !HasFloatRows(x)) {
    return ReferenceBackward(x, activation, dy, y);
  }
  const bool gelu = activation == Activation::kGelu;
  const int64_t width = dy.size(1);
  const at::Tensor dense = x.contiguous();
  at::Tensor dx = gelu ? dy : at::empty(x.sizes(), x.options());
  if (y != nullptr) *y = at::empty(dy.sizes(), x.options());
  const FloatRows in(dense), incoming(dy), outgoing(dx), out(y != nullptr ? *y : at::Tensor());
  BalancedFor(x.size(0), x.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      (gelu ? GeluRowBackward : SwiGluRowBackward)(in[i], incoming[i], outgoing[i], out[i], width);
    }
  });
  return dx;
}

}  // namespace baton::kernels::internal
