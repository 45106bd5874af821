#include "baton/kernels/grouped_attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <optional>
#include <vector>

#include "baton/kernels/attention.h"

namespace baton::kernels::internal {

at::Tensor Rotate(const at::Tensor& x, const at::Tensor& positions, const at::Tensor& frequencies) {
  const at::Tensor angles =
      positions.to(x.device(), at::kFloat).unsqueeze(2).unsqueeze(3).mul(frequencies.to(x.device()));
  const at::ScalarType wide = c10::promoteTypes(x.scalar_type(), at::kFloat);
  const at::Tensor cos = angles.to(wide).cos();
  const at::Tensor sin = angles.to(wide).sin();
  const std::vector<at::Tensor> halves = x.to(wide).chunk(2, 3);
  return at::cat({halves[0].mul(cos).sub(halves[1].mul(sin)),
                  halves[1].mul(cos).add(halves[0].mul(sin))},
                 3)
      .to(x.scalar_type());
}

at::Tensor GroupedAttention(const at::Tensor& qkv, const at::Tensor& positions,
                            const GroupedAttentionOptions& options) {
  const bool packed = positions.defined() && positions.numel() > 0;
  const int64_t length = qkv.size(1);
  const bool windowed = options.window > 0 && options.window < length;
  if (options.heads == options.kv_heads && !options.frequencies.defined() && !packed && !windowed) {
    return CausalAttention(qkv, options.heads, options.dropout);
  }
  std::vector<at::Tensor> parts =
      qkv.unflatten(2, {options.heads + 2 * options.kv_heads, -1})
          .split_with_sizes({options.heads, options.kv_heads, options.kv_heads}, 2);
  const at::Tensor index = at::arange(length, qkv.options().dtype(at::kLong));
  const at::Tensor places = packed ? positions.to(qkv.device()) : index.unsqueeze(0);
  if (options.frequencies.defined()) {
    for (const int i : {0, 1}) parts[i] = Rotate(parts[i], places, options.frequencies);
  }
  for (const int i : {1, 2}) {
    parts[i] = parts[i].repeat_interleave(options.heads / options.kv_heads, 2);
  }
  std::optional<at::Tensor> mask;
  if (packed || windowed) {
    const at::Tensor reach = windowed ? places.clamp_max(options.window - 1) : places;
    const at::Tensor distance = index.unsqueeze(1).sub(index);
    mask = distance.ge(0).logical_and(distance.le(reach.unsqueeze(2))).unsqueeze(1);
  }
  return at::scaled_dot_product_attention(parts[0].transpose(1, 2), parts[1].transpose(1, 2),
                                          parts[2].transpose(1, 2), mask, options.dropout,
                                          /*is_causal=*/!mask)
      .transpose(1, 2)
      .flatten(2);
}

}  // namespace baton::kernels::internal
