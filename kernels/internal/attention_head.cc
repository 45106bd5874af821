// attention_head.h gives an overview of the algorithm.
#include "baton/kernels/internal/attention_head.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/softmax.h"

namespace baton::kernels::internal {
namespace {

// The queries in a block. Larger blocks pack the keys less often, but their scores leave the cache.
constexpr int64_t kQueries = 64;
// A key's row of scores is padded by 32, which in bf16 makes it an odd number of cache lines, so
// that the rows do not compete for a cache's sets.
constexpr int64_t kStride = kQueries + 32;
static_assert(kQueries % kSoftmaxStrip == 0);

int64_t FirstKey(const AttentionHead& head, int64_t query) {
  return query - std::min({query, head.window - 1, head.positions[query]});
}

// The queries [first, first + queries), and the keys [first_key, first_key + keys) that they see.
// The scores, the weights and their gradients are matrices of [keys, queries].
class Block {
 public:
  Block(const AttentionHead& head, int64_t first_query)
      : head_(head),
        first_(first_query),
        queries_(std::min(kQueries, head.length - first_)),
        first_key_(first_) {
    for (int64_t i = 0; i < queries_; ++i) {
      first_key_ = std::min(first_key_, FirstKey(head, first_ + i));
    }
    keys_ = first_ + queries_ - first_key_;
  }

  void Forward(float* output) const {
    const Matrices scores = Scratch(0);
    Score(head_.keys, head_.queries, scores.sums);
    Softmax(scores, {});
    MixKeys(scores.operand, head_.values, output);
  }

  void Backward(ConstRow output_gradient, float* dq, float* dk, float* dv) const {
    const Matrices scores = Scratch(0), gradient = Scratch(1);
    Score(head_.keys, head_.queries, scores.sums);
    Score(head_.values, output_gradient, gradient.sums);
    Softmax(scores, gradient);
    MixKeys(gradient.operand, head_.keys, dq);
    AddMixedQueries(gradient.operand, head_.queries, dk);
    AddMixedQueries(scores.operand, output_gradient, dv);
  }

 private:
  // The softmax's input, in fp32, and its output, in the operands' type.
  struct Matrices {
    float* sums = nullptr;
    Row operand;
  };

  Matrices Scratch(int index) const {
    thread_local Buffer<float> buffers[2];
    float* data = buffers[index].Reserve(2 * keys_ * kStride);
    return {data, {data + keys_ * kStride, head_.keys.bf16}};
  }

  // Turns the scores into weights, and the weights' gradient, if any, into that of the scores.
  void Softmax(Matrices scores, Matrices gradient) const {
    std::array<int32_t, kQueries> first = {}, last = {};
    for (int64_t i = 0; i < queries_; ++i) {
      first[i] = static_cast<int32_t>(FirstKey(head_, first_ + i) - first_key_);
      last[i] = static_cast<int32_t>(first_ + i - first_key_);
    }
    SoftmaxColumns({keys_, queries_, kStride, first.data(), last.data(),
                    1 / std::sqrt(static_cast<float>(head_.size)), scores.sums, scores.operand,
                    gradient.sums, gradient.operand});
  }

  // scores[keys, queries] = of_keys of_queriesᵀ.
  void Score(ConstRow of_keys, ConstRow of_queries, float* scores) const {
    const GemmTerm term = {Keys(of_keys), Queries(of_queries).Transposed(), head_.size};
    Product(keys_, queries_, term, scores, kStride, /*accumulate=*/false);
  }

  // Sets the queries' rows of `result` to weightsᵀ of_keys.
  void MixKeys(ConstRow weights, ConstRow of_keys, float* result) const {
    Product(queries_, head_.size, {ByKey(weights).Transposed(), Keys(of_keys), keys_},
            result + first_ * head_.size, head_.size, /*accumulate=*/false);
  }

  // Adds weights of_queries to the keys' rows of `result`.
  void AddMixedQueries(ConstRow weights, ConstRow of_queries, float* result) const {
    Product(keys_, head_.size, {ByKey(weights), Queries(of_queries), queries_},
            result + first_key_ * head_.size, head_.size, /*accumulate=*/true);
  }

  Operand ByKey(ConstRow x) const { return {x.data, x.bf16, kStride}; }
  Operand Queries(ConstRow x) const { return From(x, first_); }
  Operand Keys(ConstRow x) const { return From(x, first_key_); }
  Operand From(ConstRow x, int64_t token) const {
    return {(x + token * head_.size).data, x.bf16, head_.size};
  }

  void Product(int64_t m, int64_t n, const GemmTerm& term, float* c, int64_t c_stride,
               bool accumulate) const {
    head_.gemm({.m = m,
                .n = n,
                .terms = {&term, 1},
                .c = c,
                .c_stride = c_stride,
                .accumulate = accumulate,
                .in_cache = true});
  }

  const AttentionHead& head_;
  int64_t first_, queries_, first_key_, keys_;
};

}  // namespace

void Attend(const AttentionHead& head, float* output) {
  for (int64_t first = 0; first < head.length; first += kQueries) {
    Block(head, first).Forward(output);
  }
}

void AttendBackward(const AttentionHead& head, ConstRow output_gradient, float* dq, float* dk,
                    float* dv) {
  for (int64_t first = 0; first < head.length; first += kQueries) {
    Block(head, first).Backward(output_gradient, dq, dk, dv);
  }
}

}  // namespace baton::kernels::internal
