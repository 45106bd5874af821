// Causal attention for one head of one row, on one thread, with operands that are in its cache.
//
// For each query the result is softmax(q Kᵀ / sqrt(size)) V, over the keys that it can see. Queries
// are taken a block at a time, against only the keys that one of them can see. So later tokens,
// earlier documents and what lies beyond the window cost almost nothing, and the whole matrix of
// scores never exists. A block takes one matrix product for its scores, a softmax for each query,
// and one product with the values. The scores are in fp32, with a row for each key: the keys are
// then read in place, and each query's softmax runs down one lane of a vector. Nothing is saved:
// backward computes the weights again, and then the gradients of the queries, keys and values with
// one product each. attention_heads.cc shares the heads among threads, and applies RoPE.
#ifndef BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_
#define BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_

#include <cstdint>

#include "baton/kernels/internal/gemm.h"
#include "baton/kernels/internal/row.h"

namespace baton::kernels::internal {

// Every matrix here is a contiguous [length, size].
struct AttentionHead {
  int64_t length, size;
  // These three have the same type.
  ConstRow queries, keys, values;
  // A token sees itself, and at most positions[token] tokens before it.
  const int64_t* positions;
  // A token sees at most this many tokens.
  int64_t window;
  // The matrix product for the operands' type.
  GemmFunction gemm;
};

// Writes the attention output of every token to `output`.
void Attend(const AttentionHead& head, float* output);

// Sets dq, and adds to dk and dv. `output_gradient` has the type of the operands.
void AttendBackward(const AttentionHead& head, ConstRow output_gradient, float* dq, float* dk,
                    float* dv);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_ATTENTION_HEAD_H_
