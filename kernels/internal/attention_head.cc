// attention_head.h gives an overview of the algorithm.
#include "baton/kernels/internal/attention_head.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sgemm.h"

namespace baton::kernels::internal {
namespace {

// Every block packs its keys again, so long sequences take larger blocks.
int64_t BlockRows(const AttentionHead& head) {
  return (head.keys.bf16 ? 64 : 48) * std::clamp<int64_t>(head.length / 512, 1, 4);
}

int64_t FirstKey(const AttentionHead& head, int64_t query) {
  const int64_t earlier = std::min(query, head.window - 1);
  return query - (head.positions == nullptr ? earlier : std::min(earlier, head.positions[query]));
}

// The queries [first, first + rows), and the keys [first_key, first_key + keys) that they see.
class Block {
 public:
  Block(const AttentionHead& head, int64_t first_query)
      : head_(head),
        scale_(1 / std::sqrt(static_cast<float>(head.size))),
        first_(first_query),
        rows_(std::min(BlockRows(head), head.length - first_)),
        first_key_(first_) {
    for (int64_t i = 0; i < rows_; ++i)
      first_key_ = std::min(first_key_, FirstKey(head, first_ + i));
    keys_ = first_ + rows_ - first_key_;
    // An odd number of cache lines in bf16, so that the rows do not compete for a cache's sets.
    stride_ = (Ceiling(keys_, 32) | 1) * 32;
  }

  void Forward(float* output) const {
    const auto [scores, weights] = Scratch(0);
    Score(Queries(head_.queries), head_.keys, scores);
    for (int64_t row = 0; row < rows_; ++row) {
      const auto [offset, count] = Visible(row, weights);
      SoftmaxRow(scores + offset, scale_, weights + offset, count);
    }
    Multiply(rows_, keys_, ByQuery(weights), Keys(head_.values), output + first_ * head_.size);
  }

  void Backward(ConstRow output_gradient, float* dq, float* dk, float* dv) const {
    const auto [scores, weights] = Scratch(0);
    const auto [dweights, dscores] = Scratch(1);
    Score(Queries(head_.queries), head_.keys, scores);
    Score(Queries(output_gradient), head_.values, dweights);
    for (int64_t row = 0; row < rows_; ++row) {
      Visible(row, dscores);
      const auto [offset, count] = Visible(row, weights);
      const double total = SoftmaxRow(scores + offset, scale_, weights + offset, count).total;
      SoftmaxRowBackward(scores + offset, static_cast<float>(total), dweights + offset, scale_,
                         dscores + offset, count);
    }
    const int64_t key = first_key_ * head_.size;
    Multiply(rows_, keys_, ByQuery(dscores), Keys(head_.keys), dq + first_ * head_.size);
    Multiply(keys_, rows_, ByQuery(dscores).Transposed(), Queries(head_.queries), dk + key, true);
    Multiply(keys_, rows_, ByQuery(weights).Transposed(), Queries(output_gradient), dv + key, true);
  }

 private:
  // Two matrices of the queries by the keys: one of sums, and one in the operands' type.
  struct Matrices {
    float* sums;
    Row operand;
  };

  struct Span {
    int64_t offset, count;
  };

  Matrices Scratch(int index) const {
    thread_local Buffer<float> buffers[2];
    float* data = buffers[index].Reserve(2 * rows_ * stride_);
    return {data, {data + rows_ * stride_, head_.keys.bf16}};
  }

  // Returns the span of a row of `matrix` that holds the keys that its query sees, and zeroes the
  // rest of that row.
  Span Visible(int64_t row, Row matrix) const {
    const int64_t begin = FirstKey(head_, first_ + row) - first_key_;
    const int64_t end = first_ + row + 1 - first_key_;
    const int64_t bytes = matrix.bf16 ? 2 : 4;
    if (begin > 0) std::memset((matrix + row * stride_).data, 0, begin * bytes);
    std::memset((matrix + row * stride_ + end).data, 0, (keys_ - end) * bytes);
    return {row * stride_ + begin, end - begin};
  }

  MixedOperand ByQuery(ConstRow x) const { return {x.data, x.bf16, stride_}; }
  MixedOperand Queries(ConstRow x) const { return From(x, first_); }
  MixedOperand Keys(ConstRow x) const { return From(x, first_key_); }
  MixedOperand From(ConstRow x, int64_t token) const {
    return {(x + token * head_.size).data, x.bf16, head_.size};
  }

  // scores[rows, keys] = queries · keys.
  void Score(MixedOperand queries, ConstRow keys, float* scores) const {
    Product(rows_, keys_, {queries, Keys(keys).Transposed(), head_.size}, scores, stride_, false);
  }

  // c[m, size] = a[m, k] b[k, size].
  void Multiply(int64_t m, int64_t k, MixedOperand a, MixedOperand b, float* c,
                bool accumulate = false) const {
    Product(m, head_.size, {a, b, k}, c, head_.size, accumulate);
  }

  void Product(int64_t m, int64_t n, const Bf16Term& term, float* c, int64_t c_stride,
               bool accumulate) const {
    if (term.b.bf16) {
      return head_.bf16_gemm({.m = m,
                              .n = n,
                              .terms = {&term, 1},
                              .c = c,
                              .c_stride = c_stride,
                              .accumulate = accumulate,
                              .in_cache = true});
    }
    const auto floats = [](MixedOperand x) {
      return Operand{static_cast<const float*>(x.data), x.row_stride, x.column_stride};
    };
    Sgemm({m, n, term.depth, floats(term.a), floats(term.b), c, c_stride, 1, accumulate});
  }

  const AttentionHead& head_;
  float scale_;
  int64_t first_, rows_, first_key_, keys_, stride_;
};

}  // namespace

void Attend(const AttentionHead& head, float* output) {
  for (int64_t first = 0; first < head.length; first += BlockRows(head)) {
    Block(head, first).Forward(output);
  }
}

void AttendBackward(const AttentionHead& head, ConstRow output_gradient, float* dq, float* dk,
                    float* dv) {
  for (int64_t first = 0; first < head.length; first += BlockRows(head)) {
    Block(head, first).Backward(output_gradient, dq, dk, dv);
  }
}

}  // namespace baton::kernels::internal
