// Causal attention for one head of one row, on one thread. Requires `CanRunSgemm` and `CanRunRows`,
// and for bf16 operands `CanRunBf16Gemm`.
#ifndef BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_
#define BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_

#include <cstdint>

#include "baton/kernels/internal/bf16_gemm.h"

namespace baton::kernels::internal {

struct AttentionHead {
  int64_t length, size;
  // Each is [length, size], and all have one type.
  MixedOperand queries, keys, values;
  // A token sees itself, and at most positions[token] tokens before it. Null for no such limit.
  const int64_t* positions;
  // A token sees at most this many tokens.
  int64_t window;
};

// Sets output[length, size], which has the type of the operands and rows that are `stride` apart.
void Attend(const AttentionHead& head, void* output, int64_t stride);

// Sets the three gradients [length, size], whose rows are `stride` apart.
void AttendBackward(const AttentionHead& head, MixedOperand output_gradient, float* dq, float* dk,
                    float* dv, int64_t stride);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_
