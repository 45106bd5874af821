#include "baton/kernels/internal/normalization.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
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

at::Tensor Reference(const at::Tensor& x, const NormParameters& norm) {
  const at::ScalarType type = x.scalar_type();
  if (x.is_floating_point() && !x.is_cpu() && IsServed(x.device())) {
    // CUDA's fused norms need all their arguments in one type.
    const auto wide = [&](const at::Tensor& t) { return t.defined() ? t.to(SumType(type)) : t; };
    const int64_t width = x.size(-1);
    return (norm.centered
                ? at::layer_norm(wide(x), width, wide(norm.weight), wide(norm.bias), norm.epsilon)
                : at::rms_norm(wide(x), width, wide(norm.weight), norm.epsilon))
        .to(type);
  }
  if (norm.centered) {
    // ATen takes parameters that are wider than x, but not ones that are narrower.
    const auto widened = [&](const at::Tensor& p) {
      return p.defined() ? p.to(c10::promoteTypes(p.scalar_type(), type)) : p;
    };
    return at::layer_norm(x, {x.size(-1)}, widened(norm.weight), widened(norm.bias), norm.epsilon);
  }
  const at::Tensor wide = x.to(SumType(type));
  const at::Tensor inverse = wide.square().mean(-1, true).add(norm.epsilon).rsqrt();
  return wide.mul(inverse).mul(norm.weight).to(type);
}

bool Fits(const at::Tensor& x, const NormParameters& norm) {
  const auto is_row = [&](const at::Tensor& p) {
    return HasFloatRows(p) && p.dim() == 1 && p.size(0) == x.size(-1) && p.is_contiguous();
  };
  return norm.weight.defined() && ArePlain({x, norm.weight, norm.bias}) && HasFloatRows(x) &&
         is_row(norm.weight) && (!norm.bias.defined() || is_row(norm.bias));
}

// Whether x + branch has the shape and the type of x, and rows.h can compute it.
bool CanAdd(const at::Tensor& x, const at::Tensor& branch) {
  return ArePlain({x, branch}) && HasFloatRows(x) && HasFloatRows(branch) &&
         x.sizes() == branch.sizes() && x.element_size() >= branch.element_size();
}

// `detach` goes through the dispatcher, which is how a recomputation learns that x is read.
at::Tensor Dense(const at::Tensor& x) { return x.defined() ? x.detach().contiguous() : x; }

at::Tensor Widened(const at::Tensor& x) { return x.defined() ? Dense(x.to(at::kFloat)) : x; }

const float* Floats(const at::Tensor& x) {
  return x.defined() ? x.const_data_ptr<float>() : nullptr;
}

Normalization ForRows(const NormParameters& norm) {
  return {norm.centered, static_cast<float>(norm.epsilon)};
}

NormalizedSum Forward(const at::Tensor& input, const at::Tensor& branch, const NormParameters& norm,
                      at::ScalarType type) {
  const at::Tensor dense = Dense(input), dense_branch = Dense(branch);
  const at::Tensor weight = Widened(norm.weight), bias = Widened(norm.bias);
  const at::Tensor total = branch.defined() ? at::empty(input.sizes(), input.options()) : dense;
  const at::Tensor output = at::empty(input.sizes(), type);
  const int64_t width = weight.numel();
  const FloatRows x(dense), added(dense_branch), sum(total), y(output);
  const float* scale = Floats(weight);
  const float* shift = Floats(bias);
  BalancedFor(input.numel() / width, width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (added[i]) AddRows(x[i], added[i], sum[i], width);
      NormalizeRow(ForRows(norm), sum[i], scale, shift, y[i], width);
    }
  });
  return {branch.defined() ? total : input, output};
}

struct Call {
  double epsilon;
  bool centered;
  at::ScalarType type;  // The type of the normalized result.
  bool returns_sum;     // Whether x + branch is a second result.
};

struct NormFunction : torch::autograd::Function<NormFunction> {
  enum Argument : uint8_t { kX, kWeight, kBias, kBranch, kCall, kArguments };

  static variable_list forward(AutogradContext* context, const at::Tensor& x,
                               const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                               const std::optional<at::Tensor>& branch, const Call& call) {
    const NormParameters norm = {weight, bias.value_or(at::Tensor()), call.epsilon, call.centered};
    const auto [sum, y] = Forward(x, branch.value_or(at::Tensor()), norm, call.type);
    context->save_for_backward({sum, weight, norm.bias});
    context->saved_data["epsilon"] = call.epsilon;
    context->saved_data["centered"] = call.centered;
    if (branch) context->saved_data["branch_type"] = branch->scalar_type();
    return call.returns_sum ? variable_list{y, sum} : variable_list{y};
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const NormParameters norm = {saved[kWeight], saved[kBias], data["epsilon"].toDouble(),
                                 data["centered"].toBool()};
    const at::Tensor bypass = incoming.size() > 1 ? ResultGradient({incoming[1]}) : at::Tensor();
    const bool has_branch = data.count("branch_type") > 0;
    if (c10::GradMode::is_enabled()) {
      variable_list gradients =
          DifferentiableGradients(saved, kArguments, incoming[0], [&](const variable_list& in) {
            return Reference(in[kX], {in[kWeight], in[kBias], norm.epsilon, norm.centered});
          });
      if (bypass.defined() && gradients[kX].defined()) gradients[kX] = gradients[kX].add(bypass);
      if (has_branch) gradients[kBranch] = gradients[kX];
      return gradients;
    }
    const at::AutoDispatchBelowADInplaceOrView untracked_views;
    const at::Tensor input = saved[kX].contiguous();
    const at::Tensor weight = Widened(norm.weight);
    const at::Tensor output_gradient = ResultGradient(incoming).contiguous();
    const at::Tensor dense_bypass = Dense(bypass);
    const at::Tensor input_gradient = at::empty(input.sizes(), input.options());
    const bool narrows = has_branch && data["branch_type"].toScalarType() != input.scalar_type();
    const at::Tensor narrowed = narrows ? at::empty(input.sizes(), at::kBFloat16) : at::Tensor();
    const bool trains_weight = norm.weight.requires_grad();
    const bool trains_bias = norm.bias.defined() && norm.bias.requires_grad();
    // Each block of rows has its own sums for the parameters, whatever the number of threads.
    constexpr int64_t kBlockRows = 64;
    const int64_t width = weight.numel();
    const int64_t rows = input.numel() / width;
    const int64_t blocks = (rows + kBlockRows - 1) / kBlockRows;
    const at::Tensor block_sums = at::zeros({blocks, 2 * width}, at::kFloat);

    const FloatRows x(input), dy(output_gradient), dsum(dense_bypass), dx(input_gradient),
        dbranch(narrowed);
    const float* scale = Floats(weight);
    float* all_sums = block_sums.mutable_data_ptr<float>();
    BalancedFor(blocks, kBlockRows * width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * kBlockRows; i < std::min(rows, end * kBlockRows); ++i) {
        float* sums = all_sums + i / kBlockRows * 2 * width;
        NormalizeRowBackward(ForRows(norm), x[i], scale, dy[i], dsum[i], dx[i],
                             trains_weight ? sums : nullptr, trains_bias ? sums + width : nullptr,
                             width);
        if (narrows) CopyRow(dx[i], dbranch[i], width);
      }
    });
    variable_list gradients(kArguments);
    if (context->needs_input_grad(kX)) gradients[kX] = input_gradient;
    if (has_branch) gradients[kBranch] = narrows ? narrowed : input_gradient;
    if (trains_weight || trains_bias) {
      const at::Tensor sums = SumRows(block_sums).view({2, width});
      gradients[kWeight] = ParameterGradient(context, kWeight, norm.weight, AddScaled(sums[0]));
      gradients[kBias] = ParameterGradient(context, kBias, norm.bias, AddScaled(sums[1]));
    }
    return gradients;
  }
};

NormalizedSum Apply(const at::Tensor& x, const at::Tensor& branch, const NormParameters& norm,
                    at::ScalarType type, bool returns_sum) {
  if (!c10::GradMode::is_enabled()) return Forward(x, branch, norm, type);
  const variable_list results =
      NormFunction::apply(x, norm.weight, IfDefined(norm.bias), IfDefined(branch),
                          Call{norm.epsilon, norm.centered, type, returns_sum});
  return {returns_sum ? results[1] : x, results[0]};
}

struct AddFunction : torch::autograd::Function<AddFunction> {
  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& x,
                            const at::Tensor& branch) {
    const at::Tensor left = Dense(x), right = Dense(branch);
    at::Tensor sum = at::empty(x.sizes(), x.options());
    BalancedFor(x.numel(), 1, [&](int64_t begin, int64_t end) {
      AddRows(FloatRows(left)[0] + begin, FloatRows(right)[0] + begin, FloatRows(sum)[0] + begin,
              end - begin);
    });
    return sum;
  }

  // Autograd rounds the branch's gradient to its type.
  static variable_list backward(AutogradContext* /*context*/, const variable_list& incoming) {
    return {incoming[0], incoming[0]};
  }
};

}  // namespace

at::Tensor Normalize(const at::Tensor& x, const NormParameters& norm) {
  if (!Fits(x, norm)) return Reference(x, norm);
  return Apply(x, {}, norm, x.scalar_type(), /*returns_sum=*/false).normalized;
}

NormalizedSum AddAndNormalize(const at::Tensor& x, const at::Tensor& branch,
                              const NormParameters& norm) {
  if (!Fits(x, norm) || (branch.defined() && !CanAdd(x, branch))) {
    const at::Tensor sum = branch.defined() ? x.add(branch) : x;
    return {sum, Normalize(sum, norm)};
  }
  const at::ScalarType type = ProductType({x}) == at::kBFloat16 ? at::kBFloat16 : x.scalar_type();
  // A sum that needs no gradient must not come to need one through the norm's parameters.
  if (!x.requires_grad() && !(branch.defined() && branch.requires_grad())) {
    if (!c10::GradMode::is_enabled()) return Forward(x, branch, norm, type);
    return Apply(branch.defined() ? AddBranch(x, branch) : x, {}, norm, type, false);
  }
  return Apply(x, branch, norm, type, /*returns_sum=*/true);
}

at::Tensor AddBranch(const at::Tensor& x, const at::Tensor& branch) {
  const bool mixed = x.scalar_type() != branch.scalar_type();
  return mixed && CanAdd(x, branch) ? AddFunction::apply(x, branch) : x.add(branch);
}

}  // namespace baton::kernels::internal
