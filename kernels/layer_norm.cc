#include "baton/kernels/layer_norm.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels {
namespace {

using internal::AutogradContext;
using internal::variable_list;

at::Tensor Reference(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon) {
  return at::layer_norm(x, {x.size(-1)}, weight, bias, epsilon);
}

struct LayerNormFunction : torch::autograd::Function<LayerNormFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            double epsilon) {
    context->save_for_backward({input, weight, bias.value_or(at::Tensor())});
    context->saved_data["epsilon"] = epsilon;
    const at::Tensor dense = input.contiguous();
    at::Tensor output = at::empty(input.sizes(), input.options());
    const int64_t width = weight.numel();
    const float* x = dense.const_data_ptr<float>();
    const float* scale = weight.const_data_ptr<float>();
    const float* shift = bias ? bias->const_data_ptr<float>() : nullptr;
    float* y = output.mutable_data_ptr<float>();
    internal::ParallelFor(input.numel() / width, width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * width; i < end * width; i += width) {
        internal::NormalizeRow(x + i, scale, shift, static_cast<float>(epsilon), y + i, width);
      }
    });
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    const double epsilon = context->saved_data["epsilon"].toDouble();
    if (c10::GradMode::is_enabled()) {
      return internal::DifferentiableGradients(saved, 4, incoming[0], [&](const variable_list& in) {
        return Reference(in[0], in[1], in[2], epsilon);
      });
    }
    const at::Tensor input = saved[0].contiguous();
    const at::Tensor weight = saved[1].contiguous();
    const at::Tensor output_gradient = internal::ResultGradient(incoming).contiguous();
    // Each block of rows has its own sums for the parameters, whatever the number of threads.
    constexpr int64_t kBlockRows = 64;
    const int64_t width = weight.numel();
    const int64_t size = input.numel();
    const int64_t block = kBlockRows * width;
    const int64_t blocks = (size + block - 1) / block;
    const at::Tensor block_sums = at::zeros({blocks, 2 * width}, input.options());
    const at::Tensor input_gradient = at::empty(input.sizes(), input.options());

    const float* x = input.const_data_ptr<float>();
    const float* scale = weight.const_data_ptr<float>();
    const float* dy = output_gradient.const_data_ptr<float>();
    float* dx = input_gradient.mutable_data_ptr<float>();
    float* all_sums = block_sums.mutable_data_ptr<float>();
    internal::ParallelFor(blocks, block, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * block; i < std::min(size, end * block); i += width) {
        float* sums = all_sums + i / block * 2 * width;
        internal::NormalizeRowBackward(x + i, scale, dy + i, static_cast<float>(epsilon), dx + i,
                                       sums, sums + width, width);
      }
    });
    const at::Tensor sums = internal::SumRows(block_sums).view({2, width});
    return {context->needs_input_grad(0) ? input_gradient : at::Tensor(),
            internal::ParameterGradient(context, 1, saved[1], internal::AddScaled(sums[0])),
            internal::ParameterGradient(context, 2, saved[2], internal::AddScaled(sums[1])),
            at::Tensor()};
  }
};

}  // namespace

at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon) {
  const auto is_row = [&](const at::Tensor& parameter) {
    return parameter.dim() == 1 && parameter.size(0) == x.size(-1) && parameter.is_contiguous();
  };
  if (internal::CanRunRows() && weight.defined() && internal::ArePlainFloats({x, weight, bias}) &&
      is_row(weight) && (!bias.defined() || is_row(bias))) {
    return LayerNormFunction::apply(x, weight, internal::IfDefined(bias), epsilon);
  }
  return Reference(x, weight, bias, epsilon);
}

}  // namespace baton::kernels
