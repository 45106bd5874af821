#include "baton/kernels/grouped_attention.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "baton/kernels/internal/attention_heads.h"
#include "baton/kernels/internal/flash_attention.h"
#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/rotation.h"

namespace baton::kernels::internal {
namespace {

using Options = GroupedAttentionOptions;

// Returns each token's position, as [rows or 1, length]. In this file, absent positions are an
// undefined tensor.
at::Tensor Places(const at::Tensor& qkv, const at::Tensor& positions) {
  return positions.defined() ? positions.to(qkv.device())
                             : at::arange(qkv.size(1), qkv.options().dtype(at::kLong)).unsqueeze(0);
}

// Returns RoPE's angles, as [rows or 1, length, head size / 2].
at::Tensor Angles(const at::Tensor& places, const at::Tensor& frequencies) {
  return places.to(at::kFloat).unsqueeze(2).mul(frequencies.to(places.device()));
}

int64_t Window(const at::Tensor& qkv, const Options& options) {
  return options.window > 0 ? std::min(options.window, qkv.size(1)) : qkv.size(1);
}

bool DropsAmongPeers(const Options& options) {
  return options.dropout > 0 && options.all_heads > 0;
}

// The softmax of the scaled products of queries and keys, [rows, heads, length, length].
at::Tensor AttentionWeights(const at::Tensor& queries, const at::Tensor& keys,
                            const at::Tensor& visible) {
  return queries.matmul(keys.mT())
      .div(std::sqrt(queries.size(3)))
      .masked_fill(visible.logical_not(), -std::numeric_limits<float>::infinity())
      .softmax(3);
}

// What ATen's attention with dropout computes on the CPU, for some of its heads. That works in at
// least fp32, and draws one mask for the weights of all heads.
at::Tensor AttendWithSlicedDropout(const std::vector<at::Tensor>& qkv, const at::Tensor& visible,
                                   const Options& options) {
  const at::ScalarType type = ProductType({qkv[2]}).value_or(qkv[2].scalar_type());
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto wide = [&](int i) { return qkv[i].to(type).to(SumType(type)); };
  const at::Tensor weights = AttentionWeights(wide(0), wide(1), visible);
  c10::DimVector shape(weights.sizes());
  shape[1] = options.all_heads;
  const at::Tensor mask = at::dropout(at::ones(shape, weights.options()), options.dropout, true)
                              .narrow(1, options.first_head, options.heads)
                              .clone();
  return weights.mul(mask).matmul(wide(2)).to(type);
}

// Attention in ATen operators. `twice_differentiable` avoids ATen's fused attention, which has no
// second derivative on the CPU.
at::Tensor Reference(const at::Tensor& qkv, const at::Tensor& positions, const Options& options,
                     bool twice_differentiable = false) {
  const int64_t all_heads = options.heads + 2 * options.kv_heads;
  std::vector<at::Tensor> parts =
      qkv.unflatten(2, {all_heads, qkv.size(2) / all_heads})
          .split_with_sizes({options.heads, options.kv_heads, options.kv_heads}, 2);
  const at::Tensor places = Places(qkv, positions);
  for (int i = 0; i < 3; ++i) {
    if (i < 2 && options.frequencies.defined()) {
      parts[i] = Rotate(parts[i], places, options.frequencies);
    }
    if (i > 0 && options.heads > options.kv_heads) {
      parts[i] = parts[i].repeat_interleave(options.heads / options.kv_heads, 2);
    }
    parts[i] = parts[i].transpose(1, 2);
  }
  const auto visible = [&] {
    const at::Tensor index = at::arange(qkv.size(1), places.options());
    const at::Tensor distance = index.unsqueeze(1).sub(index);
    const at::Tensor reach = places.clamp_max(Window(qkv, options) - 1).unsqueeze(2);
    return distance.ge(0).logical_and(distance.le(reach)).unsqueeze(1);
  };
  at::Tensor attended;
  if (twice_differentiable) {
    attended = AttentionWeights(parts[0], parts[1], visible()).matmul(parts[2]);
  } else if (DropsAmongPeers(options)) {
    attended = AttendWithSlicedDropout(parts, visible(), options);
  } else {
    const bool causal = !positions.defined() && Window(qkv, options) == qkv.size(1);
    attended = at::scaled_dot_product_attention(parts[0], parts[1], parts[2],
                                                causal ? std::nullopt : std::optional(visible()),
                                                options.dropout, causal);
  }
  return attended.transpose(1, 2).flatten(2);
}

void CheckArguments(const at::Tensor& qkv, const at::Tensor& positions, const Options& options) {
  TORCH_CHECK(options.kv_heads > 0 && options.heads > 0 && options.heads % options.kv_heads == 0,
              "attention with ", options.heads, " heads cannot have ", options.kv_heads,
              " key/value heads");
  const int64_t all_heads = options.heads + 2 * options.kv_heads;
  TORCH_CHECK(qkv.dim() == 3 && qkv.size(2) % all_heads == 0, "attention takes [rows, length, ",
              all_heads, " * head size], but got ", qkv.sizes());
  TORCH_CHECK(!positions.defined() || (positions.scalar_type() == at::kLong &&
                                       positions.sizes() == qkv.sizes().slice(0, 2)),
              "attention on ", qkv.sizes(), " takes int64 positions[rows, length], but got ",
              positions.scalar_type(), positions.sizes());
  TORCH_CHECK(qkv.is_cpu() || !DropsAmongPeers(options),
              "attention dropout under tensor parallelism is implemented only on the CPU");
  const at::Tensor& frequencies = options.frequencies;
  TORCH_CHECK(!frequencies.defined() ||
                  (frequencies.dim() == 1 && 2 * frequencies.size(0) == qkv.size(2) / all_heads),
              "RoPE takes a frequency for each pair of a head's ", qkv.size(2) / all_heads,
              " elements, but got ", frequencies.sizes());
}

// ATen's flash kernel where that applies, and otherwise its attention with a mask.
at::Tensor OnAccelerator(const at::Tensor& qkv, const at::Tensor& positions, Options options) {
  at::Tensor heads = qkv.unflatten(2, {options.heads + 2 * options.kv_heads, -1});
  if (const at::Tensor frequencies = std::exchange(options.frequencies, {});
      frequencies.defined()) {
    heads = RotateFirstHeads(heads, options.heads + options.kv_heads,
                             Angles(Places(qkv, positions), frequencies));
  }
  const std::optional<Documents> documents = FindDocuments(heads, positions, options.dropout);
  if (!documents) return Reference(heads.flatten(2), positions, options);
  return FlashAttention(heads, *documents,
                        {options.heads, options.kv_heads, options.window, options.dropout});
}

bool Fits(const at::Tensor& qkv) { return ArePlain({qkv}) && HasFloatRows(qkv); }

AttentionInputs ForHeads(const at::Tensor& qkv, const at::Tensor& positions,
                         const Options& options) {
  return {qkv,       options.heads,       options.kv_heads,
          positions, options.frequencies, Window(qkv, options)};
}

at::Tensor AttentionOp(const at::Tensor& qkv, int64_t heads, std::optional<int64_t> kv_heads,
                       const std::optional<at::Tensor>& maybe_positions,
                       const std::optional<at::Tensor>& frequencies, int64_t window) {
  const at::Tensor positions = maybe_positions.value_or(at::Tensor());
  const Options options = {heads, kv_heads.value_or(heads), frequencies.value_or(at::Tensor()),
                           window};
  CheckArguments(qkv, positions, options);
  TORCH_CHECK(Fits(qkv), "baton::causal_attention needs fp32 or bf16 on the CPU");
  return AttendHeads(ForHeads(qkv, positions, options));
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def(
      "causal_attention(Tensor qkv, int heads, int? kv_heads=None, Tensor? positions=None, "
      "Tensor? frequencies=None, int window=0) -> Tensor");
  library.impl("causal_attention", c10::DispatchKey::CPU, &AttentionOp);
}

struct AttentionFunction : torch::autograd::Function<AttentionFunction> {
  static constexpr size_t kArguments = 3;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& qkv,
                            const std::optional<at::Tensor>& positions, const Options& options) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("baton::causal_attention", "")
                               .typed<decltype(AttentionOp)>();
    context->save_for_backward({qkv, positions.value_or(at::Tensor())});
    context->saved_data["heads"] = options.heads;
    context->saved_data["kv_heads"] = options.kv_heads;
    context->saved_data["frequencies"] = options.frequencies;
    context->saved_data["window"] = options.window;
    return op.call(qkv, options.heads, options.kv_heads, positions, IfDefined(options.frequencies),
                   options.window);
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const Options options = {data["heads"].toInt(), data["kv_heads"].toInt(),
                             data["frequencies"].toTensor(), data["window"].toInt()};
    if (c10::GradMode::is_enabled()) {
      return DifferentiableGradients(saved, kArguments, incoming[0], [&](const variable_list& in) {
        return Reference(in[0], in[1], options, /*twice_differentiable=*/true);
      });
    }
    variable_list gradients(kArguments);
    gradients[0] =
        AttendHeadsBackward(ForHeads(saved[0], saved[1], options), ResultGradient(incoming));
    return gradients;
  }
};

}  // namespace

at::Tensor Rotate(const at::Tensor& x, const at::Tensor& positions, const at::Tensor& frequencies) {
  const at::ScalarType wide = SumType(x.scalar_type());
  const at::Tensor angles = Angles(positions.to(x.device()), frequencies).unsqueeze(2).to(wide);
  const at::Tensor cos = angles.cos();
  const at::Tensor sin = angles.sin();
  const std::vector<at::Tensor> halves = x.to(wide).chunk(2, 3);
  return at::cat({halves[0].mul(cos).sub(halves[1].mul(sin)),
                  halves[1].mul(cos).add(halves[0].mul(sin))},
                 3)
      .to(x.scalar_type());
}

at::Tensor GroupedAttention(const at::Tensor& qkv, const at::Tensor& positions,
                            const GroupedAttentionOptions& options) {
  const at::Tensor given = positions.defined() && positions.numel() > 0 ? positions : at::Tensor();
  CheckArguments(qkv, given, options);
  const std::optional<at::ScalarType> type = ProductType({qkv});
  const bool learns_frequencies =
      options.frequencies.defined() && options.frequencies.requires_grad();
  if (type && !qkv.is_cpu() && !learns_frequencies) {
    return OnAccelerator(qkv.to(*type), given, options);
  }
  if (options.dropout != 0 || !Fits(qkv) || type == at::kHalf || learns_frequencies) {
    return Reference(qkv, given, options);
  }
  return AttentionFunction::apply(qkv.to(type.value_or(at::kFloat)), IfDefined(given), options);
}

}  // namespace baton::kernels::internal
