// One step of generation: `GroupedAttention` for a single new token, against a key/value cache.
// In ATen this takes dozens of operators, which cost more than their arithmetic.
//
//   if (CanAttendCached(qkv)) y = AttendCached(qkv, position, cache, options);
#ifndef BATON_KERNELS_CACHED_ATTENTION_H_
#define BATON_KERNELS_CACHED_ATTENTION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "baton/kernels/grouped_attention.h"

namespace baton::kernels::internal {

// Whether qkv is one token, [1, 1, width], in fp32 or bf16 on a CPU.
bool CanAttendCached(const at::Tensor& qkv);

// Adds the new token's key and value to `cache` at `position`, and returns its attention output,
// [1, 1, heads · head size]. The contiguous cache[2 kv_heads, capacity, head size] has the type of
// qkv, and holds the rotated keys and then the values of the earlier tokens. There is no dropout
// and no gradient.
at::Tensor AttendCached(const at::Tensor& qkv, int64_t position, const at::Tensor& cache,
                        const GroupedAttentionOptions& options);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_CACHED_ATTENTION_H_
