#include "baton/kernels/cached_attention.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rotation_table.h"
#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/softmax.h"

namespace baton::kernels::internal {
namespace {

// Applies RoPE to `count` heads that lie one after the other.
void RotateHeads(float* heads, int64_t count, int64_t position, const at::Tensor& frequencies) {
  const auto& [cos, sin] = RotationTableOf({&position, 1}, frequencies);
  const int64_t half = frequencies.numel();
  const StridedRows rows = {heads, 2 * half};
  RotateRows(rows, {.cos = cos.data(), .sin = sin.data(), .stride = 0, .sign = 1}, rows, count,
             half);
}

// Replaces a query by its result, given keys[count, size] and values[count, size].
void Attend(float* query, ConstRow keys, ConstRow values, int64_t count, int64_t size) {
  std::vector<float> weights(count);
  AddDotProducts(query, keys, size, count, weights.data(), size);
  SoftmaxRow(weights.data(), 1 / std::sqrt(static_cast<float>(size)), weights.data(), count);
  MixRows(weights.data(), values, count, query, size);
}

}  // namespace

bool CanAttendCached(const at::Tensor& qkv) {
  return qkv.dim() == 3 && qkv.size(0) == 1 && qkv.size(1) == 1 && HasFloatRows(qkv);
}

at::Tensor AttendCached(const at::Tensor& qkv, int64_t position, const at::Tensor& cache,
                        const GroupedAttentionOptions& options) {
  const int64_t heads = options.heads;
  const int64_t kv_heads = options.kv_heads;
  const int64_t capacity = cache.size(1);
  const int64_t size = cache.size(2);
  TORCH_CHECK(CanAttendCached(qkv) && kv_heads > 0 && heads > 0 && heads % kv_heads == 0 &&
                  qkv.size(2) == (heads + 2 * kv_heads) * size && cache.dim() == 3 &&
                  cache.is_cpu() && cache.is_contiguous() && cache.dtype() == qkv.dtype() &&
                  cache.size(0) == 2 * kv_heads && position >= 0 && position < capacity,
              "a cache ", cache.sizes(), " of ", cache.dtype(), " cannot take ", qkv.sizes(),
              " of ", qkv.dtype(), " at position ", position);
  TORCH_CHECK(!options.frequencies.defined() || 2 * options.frequencies.numel() == size,
              "RoPE takes a frequency for each pair of a head's ", size, " elements");

  const at::Tensor dense = qkv.contiguous();
  std::vector<float> token(dense.numel());
  CopyRow(FloatRows(dense)[0], token.data(), dense.numel());
  if (options.frequencies.defined()) {
    RotateHeads(token.data(), heads + kv_heads, position, options.frequencies);
  }
  const FloatRows rows(cache);
  for (int64_t i = 0; i < 2 * kv_heads; ++i) {
    CopyRow(&token[(heads + i) * size], rows[i * capacity + position], size);
  }

  const int64_t count = options.window > 0 ? std::min(options.window, position + 1) : position + 1;
  ParallelFor(heads, count * size, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      const int64_t first = head * kv_heads / heads * capacity + position + 1 - count;
      Attend(&token[head * size], rows[first], rows[first + kv_heads * capacity], count, size);
    }
  });
  at::Tensor result = at::empty({1, 1, heads * size}, qkv.options());
  CopyRow(token.data(), FloatRows(result)[0], heads * size);
  return result;
}

}  // namespace baton::kernels::internal
