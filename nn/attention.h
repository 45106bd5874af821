// Causal self-attention, with grouped queries, rotary positions (RoPE), a sliding window and packed
// documents. It has no parameters. It is the place where a key/value cache enters a model, so a
// model whose tokens meet only here needs no code for generation.
//
//   const nn::AttentionOptions options = {.heads = 9, .kv_heads = 3};
//   auto attention = register_module("attention", std::make_shared<nn::Attention>(options));
//   at::Tensor y = attention->forward(nn::Linear::Together(x, {q, k, v}), positions);
#ifndef BATON_NN_ATTENTION_H_
#define BATON_NN_ATTENTION_H_

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "baton/nn/norm.h"

namespace baton::nn {

namespace internal {
class Cutter;
class Planner;
struct Share;
}  // namespace internal

struct AttentionOptions {
  // The number of query heads.
  int64_t heads = 1;
  // The number of key/value heads, which must divide `heads`. Default: 0, for as many as `heads`.
  int64_t kv_heads = 0;
  // RoPE's fp32 frequencies, [head size / 2]. Elements i and i + head size / 2 of each query and
  // key turn together, by the angle position · frequencies[i]. Default: no rotation.
  at::Tensor frequencies;
  // The sliding window: a token sees this many tokens, itself included. Default: 0, for all of its
  // document so far.
  int64_t window = 0;
  // The probability of dropout on the attention weights, in training mode.
  double dropout = 0;
  // Norms over each head of the queries and of the keys, before the rotation, as in Qwen3. The
  // caller registers them, under names of its choice. Default: none.
  std::shared_ptr<Norm> query_norm = nullptr;
  std::shared_ptr<Norm> key_norm = nullptr;
};

class Attention : public torch::nn::Module {
 public:
  // Throws `c10::Error` unless `kv_heads` divides `heads`.
  explicit Attention(AttentionOptions options);

  // Takes qkv[rows, length, (heads + 2 kv_heads) · head size]: the queries, the keys and then the
  // values, each head after head. Gives [rows, length, heads · head size].
  //
  // int64 positions[rows, length] holds each token's place in its document: 0 where one starts, and
  // otherwise one more than the last. A token sees only its own document. If `positions` has no
  // elements, each row is one document.
  //
  // Throws `c10::Error` if a shape does not fit the options, or positions that it reads are not
  // int64.
  at::Tensor forward(const at::Tensor& qkv, const at::Tensor& positions);

  // Controls the key/value cache. Given `tokens`, turns the cache on and keeps that many of its
  // first tokens; pass 0 to start. `forward` then takes one row, which continues the cached
  // document, ignores `positions`, and is not differentiable. Given nullopt, turns the cache off
  // and frees it. Throws `c10::Error` if `tokens` is negative or more than the cache holds.
  void KeepCached(std::optional<int64_t> tokens);

 private:
  friend class internal::Cutter;
  friend class internal::Planner;

  at::Tensor NormalizeHeads(const at::Tensor& qkv) const;
  at::Tensor ContinueCached(const at::Tensor& qkv);

  AttentionOptions options_;
  std::optional<int64_t> cached_;
  at::Tensor cache_;  // [2 kv_heads, capacity, head size]: the rotated keys, then the values.
  std::shared_ptr<const internal::Share> share_;  // Null unless tensor parallelism split it.
};

}  // namespace baton::nn

#endif  // BATON_NN_ATTENTION_H_
