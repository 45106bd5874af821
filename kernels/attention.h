// Causal self-attention straight on the output of a joint query, key and value projection.
//
//   at::Tensor qkv = kernels::Linear(x, project->weight, project->bias);
//   at::Tensor y = kernels::Linear(kernels::CausalAttention(qkv, heads), mix->weight, mix->bias);
//
// For fp32 or bf16 on a CPU, without dropout, Baton's kernel keeps only `qkv` for backward. Other
// cases go to ATen: to its flash kernel on a GPU where that applies, and otherwise to
// `at::scaled_dot_product_attention`.
#ifndef BATON_KERNELS_ATTENTION_H_
#define BATON_KERNELS_ATTENTION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::kernels {

// Takes qkv[sequences, length, 3 * width]: the queries, then the keys, then the values, each head
// after head. Returns [sequences, length, width]. Pass a `dropout` of 0 when not training. Throws
// `c10::Error` if `qkv` has another shape, or `heads` does not divide the width.
at::Tensor CausalAttention(const at::Tensor& qkv, int64_t heads, double dropout = 0);

}  // namespace baton::kernels

#endif  // BATON_KERNELS_ATTENTION_H_
