// One pass of grouped-query attention on the CPU, forward or backward, over all the heads of all
// the rows. The arguments are those of grouped_attention.h, already checked.
#ifndef BATON_KERNELS_INTERNAL_ATTENTION_HEADS_H_
#define BATON_KERNELS_INTERNAL_ATTENTION_HEADS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton::kernels::internal {

struct AttentionInputs {
  at::Tensor qkv;  // fp32 or bf16.
  int64_t heads, kv_heads;
  at::Tensor positions;    // Undefined if each row is one document.
  at::Tensor frequencies;  // RoPE's. Undefined for no rotation.
  int64_t window;          // At least 1.
};

at::Tensor AttendHeads(const AttentionInputs& inputs);

// Returns the gradient of qkv.
at::Tensor AttendHeadsBackward(const AttentionInputs& inputs, const at::Tensor& output_gradient);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ATTENTION_HEADS_H_
