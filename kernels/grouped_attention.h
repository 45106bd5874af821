// Causal grouped-query attention with rotary positions (RoPE), over rows of packed documents.
//
//   at::Tensor y = GroupedAttention(qkv, positions, {.heads = 9, .kv_heads = 3, .frequencies = f});
//
// On a CPU this runs Baton's own kernel, which internal/attention_head.h describes. On a GPU it
// runs LibTorch's flash kernel. What neither takes, such as dropout on a CPU, goes to
// `at::scaled_dot_product_attention`.
#ifndef BATON_KERNELS_GROUPED_ATTENTION_H_
#define BATON_KERNELS_GROUPED_ATTENTION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::kernels::internal {

struct GroupedAttentionOptions {
  int64_t heads = 1;
  int64_t kv_heads = 1;  // Divides `heads`.
  // RoPE's fp32 frequencies, [head size / 2], on any device. Default: no rotation.
  at::Tensor frequencies;
  // A token sees this many tokens, itself included. Default: 0, for all of its document so far.
  int64_t window = 0;
  double dropout = 0;
  // Under tensor parallelism, the query heads are those from `first_head` among `all_heads`.
  // Dropout then draws the mask of them all, as one process would, which only a CPU can do.
  int64_t first_head = 0;
  int64_t all_heads = 0;
};

// Takes qkv[rows, length, (heads + 2 kv_heads) · head size]: the queries, the keys and then the
// values, each head after head. Returns [rows, length, heads · head size].
//
// int64 positions[rows, length] holds each token's place in its document, which is 0 where one
// starts and otherwise one more than the last. With no elements, each row is one document.
at::Tensor GroupedAttention(const at::Tensor& qkv, const at::Tensor& positions,
                            const GroupedAttentionOptions& options);

// RoPE in ATen, for x[rows, length, heads, head size] and positions[rows or 1, length]. Elements i
// and i + head size / 2 turn together, by the angle position · frequencies[i].
at::Tensor Rotate(const at::Tensor& x, const at::Tensor& positions, const at::Tensor& frequencies);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_GROUPED_ATTENTION_H_
