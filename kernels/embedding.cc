#include "baton/kernels/embedding.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/List.h>
#include <ATen/ops/embedding.h>
#include <c10/core/GradMode.h>

#include <optional>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/product.h"

namespace baton::kernels {
namespace {

using internal::AutogradContext;
using internal::variable_list;

struct EmbeddingFunction : torch::autograd::Function<EmbeddingFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& weight,
                            const at::Tensor& indices, int64_t padding_index) {
    context->save_for_backward({weight, indices});
    context->saved_data["padding_index"] = padding_index;
    return at::embedding(weight, indices);
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    const int64_t padding_index = context->saved_data["padding_index"].toInt();
    if (c10::GradMode::is_enabled()) {
      return internal::DifferentiableGradients(saved, 3, incoming[0], [&](const variable_list& in) {
        return at::embedding(in[0], in[1], padding_index);
      });
    }
    const auto scatter = [padding_index, rows = saved[1].flatten(),
                          dy = internal::AsMatrix(internal::ResultGradient(incoming))](
                             at::Tensor& gradient, bool overwrite) {
      if (overwrite) gradient.zero_();
      const at::Tensor added =
          padding_index < 0 ? dy : dy.masked_fill(rows.eq(padding_index).unsqueeze(1), 0);
      // On a GPU `index_add_` sums a repeated row in any order, and `index_put_` always in one.
      if (gradient.is_cpu()) {
        gradient.index_add_(0, rows, added);
      } else {
        gradient.index_put_(c10::List<std::optional<at::Tensor>>({rows}), added,
                            /*accumulate=*/true);
      }
    };
    return {internal::ParameterGradient(context, 0, saved[0], scatter), at::Tensor(), at::Tensor()};
  }
};

at::Tensor LookUp(const at::Tensor& weight, const at::Tensor& indices, int64_t padding_index) {
  if (internal::ArePlain({weight}) && indices.defined() && indices.device() == weight.device()) {
    return EmbeddingFunction::apply(weight, indices, padding_index);
  }
  return at::embedding(weight, indices, padding_index);
}

}  // namespace

at::Tensor Embedding(const at::Tensor& weight, const at::Tensor& indices) {
  return LookUp(weight, indices, /*padding_index=*/-1);
}

at::Tensor internal::PaddedEmbedding(const at::Tensor& weight, const at::Tensor& indices,
                                     int64_t padding_index) {
  at::Tensor rows = LookUp(weight, indices, padding_index);
  const c10::DeviceType device = rows.device().type();
  if (at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device)) {
    return rows.to(c10::promoteTypes(rows.scalar_type(), at::kFloat));
  }
  return rows;
}

}  // namespace baton::kernels
