#include "baton/kernels/linear.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels {
namespace {

using internal::AsMatrix;
using internal::AutogradContext;
using internal::Multiply;
using internal::variable_list;

at::Tensor Reference(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     bool gelu) {
  return at::linear(gelu ? at::gelu(x, "tanh") : x, weight, bias);
}

bool Fits(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, bool gelu) {
  return internal::ArePlainFloats({x, weight, bias}) && weight.dim() == 2 &&
         x.size(-1) == weight.size(1) &&
         (!bias.defined() || (bias.dim() == 1 && bias.size(0) == weight.size(0))) &&
         (!gelu || internal::CanRunRows());
}

// Runs an elementwise `pass` from x into `out`, which is contiguous.
at::Tensor Map(void (*pass)(const float*, float*, int64_t), const at::Tensor& x, at::Tensor out) {
  const at::Tensor dense = x.contiguous();
  const float* from = dense.const_data_ptr<float>();
  float* to = out.mutable_data_ptr<float>();
  internal::ParallelFor(x.numel(), 1, [&](int64_t begin, int64_t end) {
    pass(from + begin, to + begin, end - begin);
  });
  return out;
}

at::Tensor Activate(const at::Tensor& x, bool gelu) {
  return gelu ? Map(internal::GeluRow, x, at::empty(x.sizes(), x.options())) : x;
}

at::Tensor LinearOp(const at::Tensor& x, const at::Tensor& weight,
                    const std::optional<at::Tensor>& optional_bias, bool gelu) {
  const at::Tensor bias = optional_bias.value_or(at::Tensor());
  if (!Fits(x, weight, bias, gelu)) return Reference(x, weight, bias, gelu);
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() = weight.size(0);
  at::Tensor y = at::empty(sizes, x.options());
  Multiply(Activate(AsMatrix(x), gelu), weight.t(), AsMatrix(y), {.bias = bias});
  return y;
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def("linear(Tensor x, Tensor weight, Tensor? bias, bool gelu) -> Tensor");
  library.impl("linear", c10::DispatchKey::CPU, &LinearOp);
}

struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, bool gelu) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("baton::linear", "")
                               .typed<decltype(LinearOp)>();
    context->save_for_backward({x, weight, bias.value_or(at::Tensor())});
    context->saved_data["gelu"] = gelu;
    return op.call(x, weight, bias, gelu);
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    const bool gelu = context->saved_data["gelu"].toBool();
    if (c10::GradMode::is_enabled()) {
      return internal::DifferentiableGradients(saved, 4, incoming[0], [&](const variable_list& in) {
        return Reference(in[0], in[1], in[2], gelu);
      });
    }
    const at::Tensor x = AsMatrix(saved[0]);
    const at::Tensor dy = AsMatrix(internal::ResultGradient(incoming));
    variable_list gradients(4);
    gradients[2] = internal::ParameterGradient(
        context, 2, saved[2], [dy](at::Tensor& gradient, bool overwrite) {
          internal::AddScaled(internal::SumRows(dy))(gradient, overwrite);
        });
    gradients[1] = internal::ParameterGradient(
        context, 1, saved[1], [x, dy, gelu](at::Tensor& gradient, bool overwrite) {
          Multiply(dy.t(), Activate(x, gelu), gradient, {.accumulate = !overwrite});
        });
    if (context->needs_input_grad(0)) {
      gradients[0] = at::empty(saved[0].sizes(), x.options());
      Multiply(dy, saved[1], AsMatrix(gradients[0]));
      if (gelu) Map(internal::GeluRowBackward, x, gradients[0]);
    }
    return gradients;
  }
};

at::Tensor Apply(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, bool gelu) {
  if (Fits(x, weight, bias, gelu)) {
    return LinearFunction::apply(x, weight, internal::IfDefined(bias), gelu);
  }
  return Reference(x, weight, bias, gelu);
}

}  // namespace

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return Apply(x, weight, bias, /*gelu=*/false);
}

at::Tensor GeluLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return Apply(x, weight, bias, /*gelu=*/true);
}

}  // namespace baton::kernels
