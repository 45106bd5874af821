#include "baton/kernels/embedding.h"

#include <ATen/ops/embedding.h>
#include <c10/core/GradMode.h>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/product.h"

namespace baton::kernels {
namespace {

using internal::AutogradContext;
using internal::variable_list;

struct EmbeddingFunction : torch::autograd::Function<EmbeddingFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& weight,
                            const at::Tensor& indices) {
    context->save_for_backward({weight, indices});
    return at::embedding(weight, indices);
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    if (c10::GradMode::is_enabled()) {
      return internal::DifferentiableGradients(saved, 2, incoming[0], [](const variable_list& in) {
        return at::embedding(in[0], in[1]);
      });
    }
    const auto scatter = [rows = saved[1].flatten(),
                          dy = internal::AsMatrix(internal::ResultGradient(incoming))](
                             at::Tensor& gradient, bool overwrite) {
      if (overwrite) gradient.zero_();
      gradient.index_add_(0, rows, dy);
    };
    return {internal::ParameterGradient(context, 0, saved[0], scatter), at::Tensor()};
  }
};

}  // namespace

at::Tensor Embedding(const at::Tensor& weight, const at::Tensor& indices) {
  if (internal::ArePlainFloats({weight}) && indices.defined() && indices.is_cpu()) {
    return EmbeddingFunction::apply(weight, indices);
  }
  return at::embedding(weight, indices);
}

}  // namespace baton::kernels
