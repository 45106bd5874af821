#include "baton/kernels/cross_entropy.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linear.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>
#include <vector>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/rows.h"

namespace baton::kernels {
namespace {

using internal::AddScaled;
using internal::AsMatrix;
using internal::AutogradContext;
using internal::Multiply;
using internal::ParameterGradient;
using internal::variable_list;

// Which of x, the weight and the bias will need a gradient.
using Wanted = std::array<bool, 3>;

at::Tensor Reference(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     const at::Tensor& target, int64_t ignore_index, bool mean) {
  const at::Tensor logits = at::linear(x, weight, bias);
  return at::cross_entropy_loss(logits.reshape({target.numel(), logits.size(-1)}), target.flatten(),
                                {}, mean ? at::Reduction::Mean : at::Reduction::Sum, ignore_index);
}

bool Fits(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
          const at::Tensor& target) {
  return internal::CanRunRows() && internal::ArePlainFloats({x, weight, bias}) &&
         weight.dim() == 2 && x.size(-1) == weight.size(1) &&
         (!bias.defined() || (bias.dim() == 1 && bias.size(0) == weight.size(0))) &&
         target.is_cpu() && target.scalar_type() == at::kLong &&
         target.numel() == x.numel() / x.size(-1);
}

// Replaces the logits by the gradient of their summed loss, and returns that loss.
double Score(const at::Tensor& logits, const int64_t* targets, int64_t ignore_index) {
  const int64_t classes = logits.size(1);
  float* data = logits.mutable_data_ptr<float>();
  std::vector<double> losses(logits.size(0));
  internal::ParallelFor(logits.size(0), classes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      float* row = data + i * classes;
      if (targets[i] == ignore_index) {
        std::fill_n(row, classes, 0);
        continue;
      }
      const float chosen = row[targets[i]];
      losses[i] = internal::SoftmaxRow(row, 1, classes) - chosen;
      row[targets[i]] -= 1;
    }
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

// Returns the summed loss, and its gradients for the logits, x, the weight and the bias. Either the
// first of those has elements, or the wanted ones among the others do.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> CrossEntropyOp(
    const at::Tensor& input, const at::Tensor& weight, const std::optional<at::Tensor>& maybe_bias,
    const at::Tensor& target, int64_t ignore_index, int64_t chunk, Wanted wanted) {
  const at::Tensor bias = maybe_bias.value_or(at::Tensor());
  TORCH_CHECK(Fits(input, weight, bias, target) && chunk > 0,
              "baton::linear_cross_entropy needs AVX2, and fp32 tensors of matching shapes");
  const at::Tensor x = AsMatrix(input);
  const int64_t tokens = x.size(0);
  const int64_t classes = weight.size(0);
  const at::Tensor dense_target = target.contiguous();
  const int64_t* targets = dense_target.const_data_ptr<int64_t>();
  for (int64_t i = 0; i < tokens; ++i) {
    TORCH_CHECK_INDEX(targets[i] == ignore_index || (targets[i] >= 0 && targets[i] < classes),
                      "target ", targets[i], " is out of bounds for ", classes, " classes");
  }

  // The weight's gradient is as large as the logits of `width` tokens.
  const bool whole = wanted != Wanted{} && tokens - (wanted[1] ? x.size(1) : 0) <= chunk;
  if (whole) wanted = {};
  chunk = whole ? tokens : std::min(chunk, tokens);
  const auto allocate = [&](bool needed, at::IntArrayRef sizes) {
    return needed ? at::empty(sizes, x.options()) : at::empty({0}, x.options());
  };
  const at::Tensor buffer = allocate(true, {chunk, classes});
  const at::Tensor dx = allocate(wanted[0], x.sizes());
  const at::Tensor dweight = allocate(wanted[1], weight.sizes());
  const at::Tensor dbias = allocate(wanted[2], {classes}).zero_();
  double loss = 0;
  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t count = std::min(chunk, tokens - first);
    const at::Tensor part = x.narrow(0, first, count);
    const at::Tensor logits = buffer.narrow(0, 0, count);
    Multiply(part, weight.t(), logits, {.bias = bias});
    loss += Score(logits, targets + first, ignore_index);
    if (wanted[0]) Multiply(logits, weight, dx.narrow(0, first, count));
    if (wanted[1]) Multiply(logits.t(), part, dweight, {.accumulate = first > 0});
    if (wanted[2]) dbias.add_(internal::SumRows(logits));
  }
  return {at::full({}, loss, at::kDouble).to(at::kFloat), whole ? buffer : allocate(false, {}), dx,
          dweight, dbias};
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def(
      "linear_cross_entropy(Tensor x, Tensor weight, Tensor? bias, Tensor target, "
      "int ignore_index, int chunk, bool[3] wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
  library.impl("linear_cross_entropy", c10::DispatchKey::CPU, &CrossEntropyOp);
}

// The loss is divided by this.
int64_t Divisor(const at::Tensor& target, int64_t ignore_index, bool mean) {
  return mean ? target.ne(ignore_index).sum().item<int64_t>() : 1;
}

struct CrossEntropyFunction : torch::autograd::Function<CrossEntropyFunction> {
  static constexpr size_t kArguments = 8;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, const at::Tensor& target,
                            int64_t ignore_index, bool mean, int64_t chunk, Wanted wanted) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("baton::linear_cross_entropy", "")
                               .typed<decltype(CrossEntropyOp)>();
    const auto [loss, dlogits, dx, dweight, dbias] =
        op.call(x, weight, bias, target, ignore_index, chunk, wanted);
    context->save_for_backward(
        {x, weight, bias.value_or(at::Tensor()), target, dlogits, dx, dweight, dbias});
    context->saved_data["ignore_index"] = ignore_index;
    context->saved_data["mean"] = mean;
    return loss.div(Divisor(target, ignore_index, mean));
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& weight = saved[1];
    const at::Tensor& bias = saved[2];
    const at::Tensor& target = saved[3];
    const at::Tensor dlogits = saved[4].detach();
    const int64_t ignore_index = context->saved_data["ignore_index"].toInt();
    const bool mean = context->saved_data["mean"].toBool();
    if (c10::GradMode::is_enabled()) {
      return internal::DifferentiableGradients(
          {saved[0], weight, bias}, kArguments, incoming[0], [&](const variable_list& in) {
            return Reference(in[0], in[1], in[2], target, ignore_index, mean);
          });
    }
    const float scale =
        internal::ResultGradient(incoming).item<float>() /
        static_cast<float>(std::max<int64_t>(1, Divisor(target, ignore_index, mean)));
    variable_list gradients(kArguments);
    if (dlogits.numel() == 0) {
      if (context->needs_input_grad(0)) gradients[0] = saved[5].view(saved[0].sizes()).mul(scale);
      gradients[1] = ParameterGradient(context, 1, weight, AddScaled(saved[6].detach(), scale));
      gradients[2] = ParameterGradient(context, 2, bias, AddScaled(saved[7].detach(), scale));
      return gradients;
    }
    if (context->needs_input_grad(0)) {
      gradients[0] = at::empty(saved[0].sizes(), saved[0].options());
      Multiply(dlogits, weight, AsMatrix(gradients[0]), {.scale = scale});
    }
    gradients[1] = ParameterGradient(
        context, 1, weight,
        [dlogits, x = AsMatrix(saved[0]), scale](at::Tensor& gradient, bool overwrite) {
          Multiply(dlogits.t(), x, gradient, {.scale = scale, .accumulate = !overwrite});
        });
    gradients[2] =
        ParameterGradient(context, 2, bias, [dlogits, scale](at::Tensor& gradient, bool overwrite) {
          AddScaled(internal::SumRows(dlogits), scale)(gradient, overwrite);
        });
    return gradients;
  }
};

}  // namespace

at::Tensor LinearCrossEntropy(const at::Tensor& x, const at::Tensor& weight,
                              const at::Tensor& target, const CrossEntropyOptions& options) {
  TORCH_CHECK(x.dim() > 0 && target.sizes() == x.sizes().slice(0, x.dim() - 1),
              "cross-entropy takes x[..., width] and target[...], but got ", x.sizes(), " and ",
              target.sizes());
  TORCH_CHECK(options.chunk >= 0, "the chunk of a cross-entropy cannot be ", options.chunk);
  if (!Fits(x, weight, options.bias, target)) {
    return Reference(x, weight, options.bias, target, options.ignore_index, options.mean);
  }
  constexpr int64_t kChunkLogits = 8 << 20;
  constexpr int64_t kLeastChunk = 256;
  const int64_t chunk =
      options.chunk > 0 ? options.chunk : std::max(kLeastChunk, kChunkLogits / weight.size(0));
  const auto wants = [](const at::Tensor& tensor) {
    return c10::GradMode::is_enabled() && tensor.defined() && tensor.requires_grad();
  };
  return CrossEntropyFunction::apply(x, weight, internal::IfDefined(options.bias), target,
                                     options.ignore_index, options.mean, chunk,
                                     Wanted{wants(x), wants(weight), wants(options.bias)});
}

}  // namespace baton::kernels
