#include "baton/kernels/cross_entropy.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/exp.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>
#include <vector>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sliced_softmax.h"
#include "baton/kernels/internal/softmax.h"
#include "baton/kernels/internal/weight_cast.h"
#include "baton/kernels/peer_sums.h"
#include "baton/module/internal/host_copy.h"

namespace baton::kernels {
namespace {

using internal::AddScaled;
using internal::AsMatrix;
using internal::AutogradContext;
using internal::ClassSlice;
using internal::Multiply;
using internal::ParameterGradient;
using internal::PeersScope;
using internal::variable_list;
using module::internal::Upload;

// Which of x, the weight and the bias will need a gradient.
using Wanted = std::array<bool, 3>;

at::Tensor Reference(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     const at::Tensor& target, int64_t ignore_index, bool mean) {
  at::Tensor logits = at::linear(x, weight, bias);
  if (at::isReducedFloatingType(logits.scalar_type())) logits = logits.to(at::kFloat);
  return at::cross_entropy_loss(logits.reshape({target.numel(), logits.size(-1)}), target.flatten(),
                                {}, mean ? at::Reduction::Mean : at::Reduction::Sum, ignore_index);
}

bool ShapesMatch(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                 const at::Tensor& target) {
  return weight.dim() == 2 && x.size(-1) == weight.size(1) &&
         (!bias.defined() || (bias.dim() == 1 && bias.size(0) == weight.size(0))) &&
         target.scalar_type() == at::kLong && target.numel() == x.numel() / x.size(-1);
}

// The tokens that are not ignored. Only they get logits. The targets are on the CPU.
class Scored {
 public:
  Scored(const at::Tensor& target, int64_t ignore_index)
      : all_(target.numel()), rows_(target.flatten().ne(ignore_index).nonzero().flatten()) {}

  int64_t count() const { return rows_.numel(); }

  // Selects the scored tokens' rows from `x`, which has a row for each token.
  at::Tensor Gather(const at::Tensor& x) const {
    return count() == all_ ? x : x.index_select(0, Upload(rows_, x.device()));
  }

  // The inverse of `Gather`, with zeros for the ignored tokens.
  at::Tensor Scatter(const at::Tensor& x) const {
    if (count() == all_) return x;
    return at::zeros({all_, x.size(1)}, x.options()).index_copy_(0, Upload(rows_, x.device()), x);
  }

 private:
  int64_t all_;
  at::Tensor rows_;
};

// Returns the summed loss of the logits, which it may overwrite. If `dlogits` is defined, it gets
// their gradient. It may be the logits themselves, or of a narrower type.
at::Tensor Score(const at::Tensor& logits, const at::Tensor& target, at::Tensor dlogits) {
  if (!internal::HasFloatRows(logits) || (dlogits.defined() && !internal::HasFloatRows(dlogits))) {
    const at::Tensor logs = logits.log_softmax(1);
    const at::Tensor column = target.unsqueeze(1);
    const at::Tensor chosen = logs.gather(1, column);
    if (dlogits.defined()) {
      at::exp_out(dlogits, logs).scatter_(1, column, chosen.expm1().to(dlogits.scalar_type()));
    }
    return chosen.sum().neg();
  }
  const int64_t classes = logits.size(1);
  const int64_t* targets = target.const_data_ptr<int64_t>();
  float* data = logits.mutable_data_ptr<float>();
  std::vector<double> losses(logits.size(0));
  const internal::FloatRows gradient(dlogits);
  internal::BalancedFor(logits.size(0), classes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      float* row = data + i * logits.stride(0);
      const float chosen = row[targets[i]];
      losses[i] = internal::SoftmaxRow(row, 1, gradient[i], classes).Log() - chosen;
      // The target's probability less 1, which is rounded only after the subtraction.
      const auto slope = static_cast<float>(std::expm1(-losses[i]));
      if (gradient[i]) internal::CopyRow(&slope, gradient[i] + targets[i], 1);
    }
  });
  return at::full({}, std::accumulate(losses.begin(), losses.end(), 0.0), at::kDouble);
}

// Returns the summed loss, and its gradients for the logits, x, the weight and the bias. Either the
// first of those is a matrix, or the wanted ones among the others have elements. The products are
// in the type of x, as is the gradient of the logits. All else is in at least fp32. The
// targets are on the CPU, wherever the rest is. If `all_classes` is above 0, the weight has those
// from `first_class` on, and the peers of the `PeersScope` have the others.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> CrossEntropyOp(
    const at::Tensor& input, const at::Tensor& stored, const std::optional<at::Tensor>& maybe_bias,
    const at::Tensor& all_targets, int64_t ignore_index, int64_t chunk, Wanted wanted,
    int64_t first_class, int64_t all_classes) {
  const at::Tensor bias = maybe_bias.value_or(at::Tensor());
  TORCH_CHECK(internal::ArePlain({input, stored, bias}) && all_targets.is_cpu() &&
                  ShapesMatch(input, stored, bias, all_targets) && chunk > 0,
              "baton::linear_cross_entropy needs floating-point tensors of matching shapes");
  const Scored scored(all_targets, ignore_index);
  const at::Tensor x = scored.Gather(AsMatrix(input));
  // The CPU's products round the weight as they pack it.
  const at::Tensor weight = x.is_cpu() ? stored : stored.to(x.scalar_type());
  at::Tensor target = scored.Gather(all_targets.flatten()).contiguous();
  const int64_t tokens = scored.count();
  const int64_t classes = weight.size(0);
  if (tokens > 0) {
    const int64_t bound = std::max(classes, all_classes);
    for (const int64_t extreme : {target.min().item<int64_t>(), target.max().item<int64_t>()}) {
      TORCH_CHECK_INDEX(extreme >= 0 && extreme < bound, "target ", extreme,
                        " is out of bounds for ", bound, " classes");
    }
  }
  target = Upload(target, x.device());

  const at::TensorOptions wide = x.options().dtype(internal::SumType(x.scalar_type()));
  const auto widening = static_cast<int64_t>(wide.dtype().itemsize()) / x.element_size();
  // In fp32, the weight's gradient is as large as the logits of `width` tokens.
  const bool trains = wanted != Wanted{};
  const bool whole = trains && tokens - (wanted[1] ? x.size(1) * widening : 0) <= chunk;
  if (whole) wanted = {};
  chunk = whole && widening == 1 ? tokens : std::min(chunk, tokens);
  const auto allocate = [&](bool needed, at::IntArrayRef sizes) {
    return needed ? at::empty(sizes, wide) : at::empty({0}, wide);
  };
  // Long rows of an odd number of cache lines do not compete for a cache's sets.
  const int64_t stride = classes < 2048 || !x.is_cpu() ? classes : ((classes + 31) / 32 | 1) * 32;
  const auto padded = [&](int64_t rows, at::TensorOptions options) {
    return at::empty({rows, stride}, options).narrow(1, 0, classes);
  };
  const at::Tensor logits = padded(chunk, wide);
  const at::Tensor dlogits =
      widening == 1 || !trains ? logits : padded(whole ? tokens : chunk, x.options());
  const at::Tensor dx = allocate(wanted[0], x.sizes());
  const at::Tensor dweight = allocate(wanted[1], weight.sizes());
  const at::Tensor dbias = allocate(wanted[2], {classes}).zero_();
  const at::Tensor loss = at::zeros({}, wide.dtype(at::kDouble));
  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t count = std::min(chunk, tokens - first);
    const at::Tensor part = x.narrow(0, first, count);
    const at::Tensor scores = logits.narrow(0, 0, count);
    const at::Tensor slopes = trains ? dlogits.narrow(0, whole ? first : 0, count) : at::Tensor();
    Multiply(part, weight.t(), scores, {.bias = bias});
    const at::Tensor chosen = target.narrow(0, first, count);
    loss.add_(all_classes == 0 ? Score(scores, chosen, slopes)
                               : internal::ScoreSlice(scores, chosen, slopes, first_class,
                                                      PeersScope::Current()));
    if (wanted[0]) Multiply(slopes, weight, dx.narrow(0, first, count));
    if (wanted[1]) Multiply(slopes.t(), part, dweight, {.accumulate = first > 0});
    if (wanted[2]) dbias.add_(internal::SumRows(slopes));
  }
  return {loss.to(wide), whole ? dlogits : allocate(false, {}), dx, dweight, dbias};
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def(
      "linear_cross_entropy(Tensor x, Tensor weight, Tensor? bias, Tensor target, "
      "int ignore_index, int chunk, bool[3] wanted, int first_class=0, int all_classes=0) -> "
      "(Tensor, Tensor, Tensor, Tensor, Tensor)");
  library.impl("linear_cross_entropy", c10::DispatchKey::CompositeExplicitAutograd,
               &CrossEntropyOp);
}

// `Multiply` with a scalar tensor as the scale, which is never read back from an accelerator.
void MultiplyScaled(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale,
                    at::Tensor& result, bool overwrite) {
  if (scale.is_cpu()) {
    return Multiply(a, b, result, {.scale = scale.item<double>(), .accumulate = !overwrite});
  }
  const at::Tensor product = at::empty(result.sizes(), scale.options());
  Multiply(a, b, product);
  AddScaled(product, scale)(result, overwrite);
}

struct CrossEntropyFunction : torch::autograd::Function<CrossEntropyFunction> {
  static constexpr size_t kArguments = 9;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, const at::Tensor& target,
                            int64_t ignore_index, bool mean, int64_t chunk, Wanted wanted,
                            const ClassSlice& slice) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("baton::linear_cross_entropy", "")
                               .typed<decltype(CrossEntropyOp)>();
    const PeersScope scope(slice.peers);
    const auto [loss, dlogits, dx, dweight, dbias] =
        op.call(x, weight, bias, target, ignore_index, chunk, wanted, slice.first, slice.total);
    context->save_for_backward(
        {x, weight, bias.value_or(at::Tensor()), target, dlogits, dx, dweight, dbias});
    context->saved_data["ignore_index"] = ignore_index;
    context->saved_data["mean"] = mean;
    context->saved_data["sliced"] = slice.peers != nullptr;
    return mean ? loss.div(Scored(target, ignore_index).count()) : loss.clone();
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
      TORCH_CHECK(!context->saved_data["sliced"].toBool(),
                  "tensor parallelism has no second derivative");
      return internal::DifferentiableGradients(
          {saved[0], weight, bias}, kArguments, incoming[0], [&](const variable_list& in) {
            const at::ScalarType type = in[0].scalar_type();
            return Reference(in[0], internal::CastWeight(in[1], type),
                             bias.defined() ? in[2].to(type) : bias, target.to(in[0].device()),
                             ignore_index, mean);
          });
    }
    const Scored scored(target, ignore_index);
    const at::Tensor dloss = internal::ResultGradient(incoming);
    const at::Tensor scale = (dloss.is_cpu() ? dloss.to(at::kDouble) : dloss)
                                 .div(mean ? std::max<int64_t>(1, scored.count()) : 1);
    variable_list gradients(kArguments);
    if (dlogits.dim() != 2) {
      if (context->needs_input_grad(0)) {
        gradients[0] = scored.Scatter(saved[5].mul(scale)).view(saved[0].sizes());
      }
      gradients[1] = ParameterGradient(context, 1, weight, AddScaled(saved[6].detach(), scale));
      gradients[2] = ParameterGradient(context, 2, bias, AddScaled(saved[7].detach(), scale));
      return gradients;
    }
    const at::Tensor x = scored.Gather(AsMatrix(saved[0]));
    if (context->needs_input_grad(0)) {
      at::Tensor dx = at::empty(x.sizes(), x.options());
      MultiplyScaled(dlogits, weight, scale, dx, /*overwrite=*/true);
      gradients[0] = scored.Scatter(dx).view(saved[0].sizes());
    }
    gradients[1] = ParameterGradient(context, 1, weight,
                                     [dlogits, x, scale](at::Tensor& gradient, bool overwrite) {
                                       MultiplyScaled(dlogits.t(), x, scale, gradient, overwrite);
                                     });
    gradients[2] =
        ParameterGradient(context, 2, bias, [dlogits, scale](at::Tensor& gradient, bool overwrite) {
          AddScaled(internal::SumRows(dlogits), scale)(gradient, overwrite);
        });
    return gradients;
  }
};

at::Tensor CrossEntropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& target,
                        const CrossEntropyOptions& options, const ClassSlice& slice) {
  TORCH_CHECK(x.dim() > 0 && target.sizes() == x.sizes().slice(0, x.dim() - 1),
              "cross-entropy takes x[..., width] and target[...], but got ", x.sizes(), " and ",
              target.sizes());
  TORCH_CHECK(options.chunk >= 0, "the chunk of a cross-entropy cannot be ", options.chunk);
  const std::optional<at::ScalarType> type = internal::ProductType({x, weight, options.bias});
  if (!type || !weight.defined() || target.device() != x.device() ||
      !ShapesMatch(x, weight, options.bias, target)) {
    TORCH_CHECK(slice.peers == nullptr,
                "tensor parallelism needs a cross-entropy of plain floating-point tensors of "
                "matching shapes");
    return Reference(x, weight, options.bias, target, options.ignore_index, options.mean);
  }
  // Each chunk reads and writes the weight's whole gradient, which a GPU's products hide only in
  // large chunks.
  const int64_t chunk_logits = (x.is_cpu() ? 8 : 128) << 20;
  constexpr int64_t kLeastChunk = 256;
  // Peers communicate for each chunk, so they must agree on its size.
  const int64_t classes = slice.peers ? slice.total / slice.peers->size : weight.size(0);
  const int64_t chunk =
      options.chunk > 0 ? options.chunk : std::max(kLeastChunk, chunk_logits / classes);
  const auto wants = [](const at::Tensor& tensor) {
    return c10::GradMode::is_enabled() && tensor.defined() && tensor.requires_grad();
  };
  return CrossEntropyFunction::apply(x.to(*type), weight, internal::IfDefined(options.bias),
                                     module::internal::HostCopy(target), options.ignore_index,
                                     options.mean, chunk,
                                     Wanted{wants(x), wants(weight), wants(options.bias)}, slice);
}

}  // namespace

at::Tensor LinearCrossEntropy(const at::Tensor& x, const at::Tensor& weight,
                              const at::Tensor& target, const CrossEntropyOptions& options) {
  return CrossEntropy(x, weight, target, options, {});
}

at::Tensor internal::SlicedCrossEntropy(const at::Tensor& x, const at::Tensor& weight,
                                        const at::Tensor& target, const ClassSlice& slice,
                                        int64_t chunk) {
  return CrossEntropy(x, weight, target, {.mean = false, .chunk = chunk}, slice);
}

}  // namespace baton::kernels
