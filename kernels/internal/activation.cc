#include "baton/kernels/internal/activation.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <vector>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels::internal {
namespace {

at::Tensor ReferenceBackward(const at::Tensor& x, Activation activation, const at::Tensor& dy) {
  if (activation == Activation::kNone) return dy;
  if (activation == Activation::kGelu) return at::gelu_backward(dy, x, "tanh");
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  return at::cat({at::silu_backward(dy.mul(halves[1]), halves[0]), dy.mul(at::silu(halves[0]))}, 1);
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
  ParallelFor(x.size(0), x.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) (gelu ? GeluRow : SwiGluRow)(in[i], out[i], width);
  });
  return y;
}

at::Tensor ActivateMatrixBackward(const at::Tensor& x, Activation activation, const at::Tensor& dy,
                                  at::Tensor* y) {
  if (activation == Activation::kNone || !HasFloatRows(x)) {
    if (y != nullptr) *y = Activate(x, activation);
    return ReferenceBackward(x, activation, dy);
  }
  const bool gelu = activation == Activation::kGelu;
  const int64_t width = dy.size(1);
  const at::Tensor dense = x.contiguous();
  at::Tensor dx = gelu ? dy : at::empty(x.sizes(), x.options());
  if (y != nullptr) *y = at::empty(dy.sizes(), x.options());
  const FloatRows in(dense), incoming(dy), outgoing(dx), out(y != nullptr ? *y : at::Tensor());
  ParallelFor(x.size(0), x.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      (gelu ? GeluRowBackward : SwiGluRowBackward)(in[i], incoming[i], outgoing[i], out[i], width);
    }
  });
  return dx;
}

}  // namespace baton::kernels::internal
