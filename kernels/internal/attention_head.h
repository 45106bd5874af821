// Causal attention for one head of one row, on one thread, with operands that are in its cache.
#ifndef BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_
#define BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_

#include <cstdint>

#include "baton/kernels/internal/bf16_gemm.h"
#include "baton/kernels/internal/row.h"

namespace baton::kernels::internal {

// Every matrix here is a contiguous [length, size].
struct AttentionHead {
  int64_t length, size;
  // All have one type.
  ConstRow queries, keys, values;
  // A token sees itself, and at most positions[token] tokens before it. Null for no such limit.
  const int64_t* positions;
  // A token sees at most this many tokens.
  int64_t window;
  // Multiplies the operands if they are bf16.
  Bf16GemmFunction bf16_gemm;
};

void Attend(const AttentionHead& head, float* output);

// Sets dq, and adds to dk and dv. `output_gradient` has the type of the operands.
void AttendBackward(const AttentionHead& head, ConstRow output_gradient, float* dq, float* dk,
                    float* dv);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_
