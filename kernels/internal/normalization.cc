#include "baton/kernels/internal/normalization.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels::internal {
namespace {

at::Tensor Reference(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon, bool centered) {
  const at::ScalarType type = x.scalar_type();
  if (centered) {
    // ATen takes parameters that are wider than x, but not ones that are narrower.
    const auto widened = [&](const at::Tensor& p) {
      return p.defined() ? p.to(c10::promoteTypes(p.scalar_type(), type)) : p;
    };
    return at::layer_norm(x, {x.size(-1)}, widened(weight), widened(bias), epsilon);
  }
  const at::Tensor wide = x.to(SumType(type));
  return wide.mul(wide.square().mean(-1, true).add(epsilon).rsqrt()).mul(weight).to(type);
}

at::Tensor Forward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                   Normalization norm) {
  const at::Tensor dense = input.contiguous();
  at::Tensor output = at::empty(input.sizes(), input.options());
  const int64_t width = weight.numel();
  FloatRows weights(weight), biases(bias);
  const float* scale = weights.Read(0);
  const float* shift = biases.Read(0);
  ParallelFor(input.numel() / width, width, [&](int64_t begin, int64_t end) {
    FloatRows x(dense), y(output);
    for (int64_t i = begin; i < end; ++i) {
      NormalizeRow(norm, x.Read(i), scale, shift, y.Draft(i), width);
      y.Commit(i);
    }
  });
  return output;
}

struct NormFunction : torch::autograd::Function<NormFunction> {
  static constexpr size_t kArguments = 5;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& maybe_bias, double epsilon,
                            bool centered) {
    const at::Tensor bias = maybe_bias.value_or(at::Tensor());
    context->save_for_backward({x, weight, bias});
    context->saved_data["epsilon"] = epsilon;
    context->saved_data["centered"] = centered;
    return Forward(x, weight, bias, {centered, static_cast<float>(epsilon)});
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    const double epsilon = context->saved_data["epsilon"].toDouble();
    const bool centered = context->saved_data["centered"].toBool();
    if (c10::GradMode::is_enabled()) {
      return DifferentiableGradients(saved, kArguments, incoming[0], [&](const variable_list& in) {
        return Reference(in[0], in[1], in[2], epsilon, centered);
      });
    }
    const at::Tensor input = saved[0].contiguous();
    const at::Tensor weight = saved[1].contiguous();
    const at::Tensor output_gradient = ResultGradient(incoming).contiguous();
    const at::Tensor input_gradient = at::empty(input.sizes(), input.options());
    const bool trains_weight = saved[1].requires_grad();
    const bool trains_bias = saved[2].defined() && saved[2].requires_grad();
    // Each block of rows has its own sums for the parameters, whatever the number of threads.
    constexpr int64_t kBlockRows = 64;
    const int64_t width = weight.numel();
    const int64_t rows = input.numel() / width;
    const int64_t blocks = (rows + kBlockRows - 1) / kBlockRows;
    const at::Tensor block_sums = at::zeros({blocks, 2 * width}, at::kFloat);

    FloatRows weights(weight);
    const float* scale = weights.Read(0);
    float* all_sums = block_sums.mutable_data_ptr<float>();
    ParallelFor(blocks, kBlockRows * width, [&](int64_t begin, int64_t end) {
      FloatRows x(input), dy(output_gradient), dx(input_gradient);
      for (int64_t i = begin * kBlockRows; i < std::min(rows, end * kBlockRows); ++i) {
        float* sums = all_sums + i / kBlockRows * 2 * width;
        NormalizeRowBackward({centered, static_cast<float>(epsilon)}, x.Read(i), scale, dy.Read(i),
                             dx.Draft(i), trains_weight ? sums : nullptr,
                             trains_bias ? sums + width : nullptr, width);
        dx.Commit(i);
      }
    });
    variable_list gradients(kArguments);
    if (context->needs_input_grad(0)) gradients[0] = input_gradient;
    if (trains_weight || trains_bias) {
      const at::Tensor sums = SumRows(block_sums).view({2, width});
      gradients[1] = ParameterGradient(context, 1, saved[1], AddScaled(sums[0]));
      gradients[2] = ParameterGradient(context, 2, saved[2], AddScaled(sums[1]));
    }
    return gradients;
  }
};

}  // namespace

at::Tensor Normalize(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     double epsilon, bool centered) {
  const auto is_row = [&](const at::Tensor& p) {
    return HasFloatRows(p) && p.dim() == 1 && p.size(0) == x.size(-1) && p.is_contiguous();
  };
  if (!weight.defined() || !ArePlain({x, weight, bias}) || !HasFloatRows(x) || !is_row(weight) ||
      (bias.defined() && !is_row(bias))) {
    return Reference(x, weight, bias, epsilon, centered);
  }
  if (!c10::GradMode::is_enabled()) {
    return Forward(x, weight, bias, {centered, static_cast<float>(epsilon)});
  }
  return NormFunction::apply(x, weight, IfDefined(bias), epsilon, centered);
}

}  // namespace baton::kernels::internal
