#include "baton/nn/attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "baton/kernels/cached_attention.h"
#include "baton/kernels/grouped_attention.h"
#include "baton/nn/internal/share.h"
#include "baton/nn/internal/trace.h"

namespace baton::nn {

Attention::Attention(AttentionOptions options) : options_(std::move(options)) {
  if (options_.kv_heads == 0) options_.kv_heads = options_.heads;
  TORCH_CHECK(options_.kv_heads > 0 && options_.heads % options_.kv_heads == 0, "attention with ",
              options_.heads, " heads cannot have ", options_.kv_heads, " key/value heads");
}

at::Tensor Attention::forward(const at::Tensor& qkv, const at::Tensor& positions) {
  if (internal::Trace* trace = internal::Trace::Current()) {
    std::vector<const Module*> modules = {this};
    if (options_.query_norm) modules.push_back(options_.query_norm.get());
    if (options_.key_norm) modules.push_back(options_.key_norm.get());
    const int64_t head_size = qkv.size(2) / (options_.heads + 2 * options_.kv_heads);
    return trace->Record(std::move(modules), qkv, qkv.sizes().slice(0, 2),
                         options_.heads * head_size);
  }
  // The frequencies are not a registered buffer, so that no checkpoint holds them and no cast
  // rounds them.
  if (options_.frequencies.defined()) options_.frequencies = options_.frequencies.to(qkv.device());
  if (cached_) return ContinueCached(NormalizeHeads(qkv).detach());
  return kernels::internal::GroupedAttention(NormalizeHeads(qkv), positions,
                                             {.heads = options_.heads,
                                              .kv_heads = options_.kv_heads,
                                              .frequencies = options_.frequencies,
                                              .window = options_.window,
                                              .dropout = is_training() ? options_.dropout : 0,
                                              .first_head = share_ ? share_->first : 0,
                                              .all_heads = share_ ? share_->total : 0});
}

at::Tensor Attention::NormalizeHeads(const at::Tensor& qkv) const {
  if (!options_.query_norm && !options_.key_norm) return qkv;
  std::vector<at::Tensor> parts =
      qkv.unflatten(2, {options_.heads + 2 * options_.kv_heads, -1})
          .split_with_sizes({options_.heads, options_.kv_heads, options_.kv_heads}, 2);
  if (options_.query_norm) parts[0] = options_.query_norm->forward(parts[0]).to(qkv.scalar_type());
  if (options_.key_norm) parts[1] = options_.key_norm->forward(parts[1]).to(qkv.scalar_type());
  return at::cat(parts, 2).flatten(2);
}

void Attention::KeepCached(std::optional<int64_t> tokens) {
  TORCH_CHECK(!tokens || (*tokens >= 0 && *tokens <= cached_.value_or(0)), "cannot keep ",
              tokens.value_or(0), " tokens of a cache that holds ", cached_.value_or(0));
  cached_ = tokens;
  if (!tokens) cache_.reset();
}

at::Tensor Attention::ContinueCached(const at::Tensor& qkv) {
  TORCH_CHECK(qkv.dim() == 3 && qkv.size(0) == 1, "cached attention takes one row, but got ",
              qkv.sizes());
  const int64_t heads = options_.heads;
  const int64_t kv_heads = options_.kv_heads;
  const int64_t length = qkv.size(1);
  const int64_t begin = *cached_;
  const int64_t end = begin + length;
  const at::Tensor all = qkv.unflatten(2, {heads + 2 * kv_heads, -1});
  const int64_t head_size = all.size(3);

  if (!cache_.defined() || cache_.size(1) < end) {
    const at::Tensor larger = at::empty({2 * kv_heads, end + end / 2, head_size}, qkv.options());
    if (begin > 0) larger.narrow(1, 0, begin).copy_(cache_.narrow(1, 0, begin));
    cache_ = larger;
  }
  if (kernels::internal::CanAttendCached(qkv) && cache_.dtype() == qkv.dtype()) {
    cached_ = end;
    return kernels::internal::AttendCached(
        qkv, begin, cache_, {heads, kv_heads, options_.frequencies, options_.window});
  }

  at::Tensor queries_and_keys = all.narrow(2, 0, heads + kv_heads);
  if (options_.frequencies.defined()) {
    const at::Tensor places = at::arange(begin, end, qkv.options().dtype(at::kLong)).unsqueeze(0);
    queries_and_keys =
        kernels::internal::Rotate(queries_and_keys, places, options_.frequencies).to(qkv.dtype());
  }
  const at::Tensor fresh = cache_.narrow(1, begin, length).transpose(0, 1);
  fresh.narrow(1, 0, kv_heads).copy_(queries_and_keys[0].narrow(1, heads, kv_heads));
  fresh.narrow(1, kv_heads, kv_heads).copy_(all[0].narrow(1, heads + kv_heads, kv_heads));
  cached_ = end;

  const int64_t first = options_.window > 0 ? std::max<int64_t>(0, begin + 1 - options_.window) : 0;
  const at::Tensor seen = cache_.slice(1, first, end).unsqueeze(0);
  const at::Tensor keys = seen.narrow(1, 0, kv_heads);
  const at::Tensor values = seen.narrow(1, kv_heads, kv_heads);
  const at::Tensor queries = queries_and_keys.narrow(2, 0, heads);
  if (length == 1) {
    // One token sees every key, so the heads of a group can pass as the rows of one head.
    return at::scaled_dot_product_attention(queries.reshape({1, kv_heads, -1, head_size}), keys,
                                            values)
        .reshape({1, 1, -1});
  }
  at::Tensor visible =
      at::ones({length, end - first}, qkv.options().dtype(at::kBool)).tril(begin - first);
  if (options_.window > 0) visible = visible.triu(begin - first - options_.window + 1);
  return at::scaled_dot_product_attention(queries.transpose(1, 2), keys, values, visible, 0,
                                          /*is_causal=*/false, std::nullopt, /*enable_gqa=*/true)
      .transpose(1, 2)
      .flatten(2);
}

}  // namespace baton::nn
