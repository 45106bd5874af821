// With a and b the halves of a head, the result's are a cos − b sin and b cos + a sin. That is
// linear in x, and its transpose turns by the opposite angle.
#include "baton/kernels/internal/rotation.h"

#include <ATen/ops/addcmul.h>
#include <ATen/ops/empty.h>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/product.h"

namespace baton::kernels::internal {
namespace {

struct RotationFunction : torch::autograd::Function<RotationFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& cos,
                            const at::Tensor& sin, int64_t count, int64_t sign) {
    context->save_for_backward({cos, sin});
    context->saved_data["count"] = count;
    context->saved_data["sign"] = sign;
    at::Tensor y = at::empty(x.sizes(), x.options());
    const auto halves = [&](const at::Tensor& t) {
      return t.narrow(2, 0, count).unflatten(3, {2, -1});
    };
    const at::Tensor in = halves(x);
    const at::Tensor straight = in.mul(cos.unsqueeze(3));
    for (const int half : {0, 1}) {
      at::Tensor out = halves(y).select(3, half);
      at::addcmul_out(out, straight.select(3, half), in.select(3, 1 - half), sin,
                      half == 0 ? -sign : sign);
    }
    y.slice(2, count).copy_(x.slice(2, count));
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    variable_list gradients(5);
    gradients[0] =
        apply(ResultGradient(incoming), saved[0], saved[1], context->saved_data["count"].toInt(),
              -context->saved_data["sign"].toInt());
    return gradients;
  }
};

}  // namespace

at::Tensor RotateFirstHeads(const at::Tensor& x, int64_t count, const at::Tensor& angles) {
  const at::Tensor wide = angles.detach().unsqueeze(2).to(SumType(x.scalar_type()));
  return RotationFunction::apply(x, wide.cos(), wide.sin(), count, int64_t{1});
}

}  // namespace baton::kernels::internal
