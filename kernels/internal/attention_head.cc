// Queries are taken a block at a time, against only the keys that one of them can see. So the
// future, earlier documents and what lies beyond the window cost almost nothing. The block's
// scores and softmax are in fp32 and stay in the cache, and backward computes them again.
#include "baton/kernels/internal/attention_head.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sgemm.h"

namespace baton::kernels::internal {
namespace {

// Every block packs its keys again, so long sequences take larger blocks.
int64_t BlockRows(const AttentionHead& head) {
  return 48 * std::clamp<int64_t>(head.length / 512, 1, 4);
}

int64_t FirstKey(const AttentionHead& head, int64_t query) {
  const int64_t earlier = std::min(query, head.window - 1);
  return query - (head.positions == nullptr ? earlier : std::min(earlier, head.positions[query]));
}

// The queries [first, first + rows), and the keys [first_key, first_key + keys) that they see.
struct Block {
  Block(const AttentionHead& head, int64_t first_query)
      : first(first_query), rows(std::min(BlockRows(head), head.length - first)), first_key(first) {
    for (int64_t i = 0; i < rows; ++i) first_key = std::min(first_key, FirstKey(head, first + i));
    keys = first + rows - first_key;
  }

  int64_t first, rows, first_key, keys;
};

// c[m, n] = a[m, k] b[k, n], in the type of b.
void Multiply(int64_t m, int64_t n, int64_t k, MixedOperand a, MixedOperand b, void* c,
              int64_t c_stride, bool accumulate = false, bool c_bf16 = false) {
  if (b.bf16) {
    const Bf16Term term = {a, b, k};
    return Bf16Gemm({m, n, {&term, 1}, c, c_stride, c_bf16, 1, accumulate});
  }
  const auto floats = [](MixedOperand x) {
    return Operand{static_cast<const float*>(x.data), x.row_stride, x.column_stride};
  };
  Sgemm({m, n, k, floats(a), floats(b), static_cast<float*>(c), c_stride, 1, accumulate});
}

float Scale(const AttentionHead& head) { return 1 / std::sqrt(static_cast<float>(head.size)); }

// Room for two matrices of a block's queries by their keys.
float* Scratch(const AttentionHead& head) {
  thread_local std::vector<float> scratch;
  scratch.resize(std::max<size_t>(scratch.size(), 2 * BlockRows(head) * head.length));
  return scratch.data();
}

// Sets weights[rows, keys] to what the block's queries give its keys.
void Weigh(const AttentionHead& head, const Block& block, float* weights) {
  Multiply(block.rows, block.keys, head.size, head.queries.From(block.first, 0),
           head.keys.From(block.first_key, 0).Transposed(), weights, block.keys);
  const float scale = Scale(head);
  for (int64_t query = block.first; query < block.first + block.rows; ++query) {
    float* begin = weights + (FirstKey(head, query) - block.first_key);
    float* end = weights + (query + 1 - block.first_key);
    SoftmaxRow(begin, scale, end - begin);
    std::fill(weights, begin, 0.0F);
    weights += block.keys;
    std::fill(end, weights, 0.0F);
  }
}

}  // namespace

void Attend(const AttentionHead& head, void* output, int64_t stride) {
  float* weights = Scratch(head);
  for (int64_t first = 0; first < head.length; first += BlockRows(head)) {
    const Block block(head, first);
    Weigh(head, block, weights);
    Multiply(block.rows, head.size, block.keys, {weights, false, block.keys},
             head.values.From(block.first_key, 0),
             static_cast<char*>(output) + first * stride * head.values.element_size(), stride,
             /*accumulate=*/false, head.values.bf16);
  }
}

void AttendBackward(const AttentionHead& head, MixedOperand output_gradient, float* dq, float* dk,
                    float* dv, int64_t stride) {
  const int64_t step = BlockRows(head);
  const int64_t size = head.size;
  const float scale = Scale(head);
  float* weights = Scratch(head);
  float* slopes = weights + step * head.length;
  // The last block sees the most keys, so by going first it sets what the others add to.
  for (int64_t first = (head.length - 1) / step * step; first >= 0; first -= step) {
    const Block block(head, first);
    const auto [_, rows, first_key, keys] = block;
    const bool add = first + rows < head.length;
    for (int64_t key = 0; !add && key < first_key; ++key) {
      std::fill_n(dk + key * stride, size, 0.0F);
      std::fill_n(dv + key * stride, size, 0.0F);
    }
    const MixedOperand dy = output_gradient.From(first, 0);
    const MixedOperand p = {weights, false, keys};
    const MixedOperand ds = {slopes, false, keys};
    Weigh(head, block, weights);
    Multiply(keys, size, rows, p.Transposed(), dy, dv + first_key * stride, stride, add);
    Multiply(rows, keys, size, dy, head.values.From(first_key, 0).Transposed(), slopes, keys);
    for (int64_t row = 0; row < rows; ++row) {
      SoftmaxRowBackward(weights + row * keys, slopes + row * keys, scale, keys);
    }
    Multiply(rows, size, keys, ds, head.keys.From(first_key, 0), dq + first * stride, stride);
    Multiply(keys, size, rows, ds.Transposed(), head.queries.From(first, 0),
             dk + first_key * stride, stride, add);
  }
}

}  // namespace baton::kernels::internal
