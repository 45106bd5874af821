#include "baton/kernels/attention.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "baton/kernels/internal/function.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sgemm.h"

namespace baton::kernels {
namespace {

using internal::AutogradContext;
using internal::Operand;
using internal::Sgemm;
using internal::variable_list;

// Queries are taken this many at a time, each block against only the keys that it can see. Every
// block packs those keys again, so long sequences take larger blocks.
int64_t BlockFor(int64_t length) { return 48 * std::clamp<int64_t>(length / 512, 1, 4); }

// One head of one sequence.
class Head {
 public:
  Head(const at::Tensor& qkv, int64_t heads, int64_t index)
      : length_(qkv.size(1)),
        block_(BlockFor(length_)),
        width_(qkv.size(2) / 3),
        size_(width_ / heads),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        packed_offset_(index / heads * length_ * 3 * width_ + index % heads * size_),
        output_offset_(index / heads * length_ * width_ + index % heads * size_),
        queries_{qkv.const_data_ptr<float>() + packed_offset_, 3 * width_},
        keys_(queries_.From(0, width_)),
        values_(queries_.From(0, 2 * width_)) {}

  // The pointers are to whole tensors. `scratch` holds 2 * block * length floats.
  void Forward(float* output, float* scratch) const {
    for (int64_t first = 0; first < length_; first += block_) {
      const int64_t end = std::min(length_, first + block_);
      Weigh(first, end, scratch);
      float* block = output + output_offset_ + first * width_;
      Sgemm({end - first, size_, end, {scratch, end}, values_, block, width_});
    }
  }

  void Backward(const float* output_gradient, float* qkv_gradient, float* scratch) const {
    float* weights = scratch;
    float* slopes = scratch + block_ * length_;
    float* dq = qkv_gradient + packed_offset_;
    float* dk = dq + width_;
    float* dv = dk + width_;
    const int64_t stride = 3 * width_;
    // The last block sees every key, so by going first it sets what the others add to.
    for (int64_t first = (length_ - 1) / block_ * block_; first >= 0; first -= block_) {
      const int64_t end = std::min(length_, first + block_);
      const int64_t rows = end - first;
      const bool add = end < length_;
      const Operand dy{output_gradient + output_offset_ + first * width_, width_};
      Weigh(first, end, weights);
      Sgemm({end, size_, rows, {weights, 1, end}, dy, dv, stride, 1, add});
      Sgemm({rows, end, size_, dy, values_.Transposed(), slopes, end});
      for (int64_t row = 0; row < rows; ++row) {
        internal::SoftmaxRowBackward(weights + row * end, slopes + row * end, scale_, end);
      }
      Sgemm({rows, size_, end, {slopes, end}, keys_, dq + first * stride, stride});
      Sgemm({end, size_, rows, {slopes, 1, end}, queries_.From(first, 0), dk, stride, 1, add});
    }
  }

 private:
  // The weights that the queries [first, end) give to the keys [0, end).
  void Weigh(int64_t first, int64_t end, float* weights) const {
    Sgemm({end - first, end, size_, queries_.From(first, 0), keys_.Transposed(), weights, end});
    for (int64_t query = first; query < end; ++query, weights += end) {
      internal::SoftmaxRow(weights, scale_, query + 1);
      std::fill(weights + query + 1, weights + end, 0);
    }
  }

  int64_t length_, block_, width_, size_;
  float scale_;
  int64_t packed_offset_, output_offset_;
  Operand queries_, keys_, values_;
};

template <typename Work>
void ForEachHead(const at::Tensor& qkv, int64_t heads, const Work& work) {
  const at::Tensor dense = qkv.contiguous();
  const int64_t length = qkv.size(1);
  internal::ParallelFor(qkv.size(0) * heads, length * length, [&](int64_t begin, int64_t end) {
    std::vector<float> scratch(2 * BlockFor(length) * length);
    for (int64_t i = begin; i < end; ++i) work(Head(dense, heads, i), scratch.data());
  });
}

// Queries, keys and values, each [sequences, heads, length, size].
std::vector<at::Tensor> Split(const at::Tensor& qkv, int64_t heads) {
  std::vector<at::Tensor> parts = qkv.unflatten(2, {3, heads, qkv.size(2) / 3 / heads}).unbind(2);
  for (at::Tensor& part : parts) part = part.transpose(1, 2);
  return parts;
}

at::Tensor Join(const at::Tensor& attended) { return attended.transpose(1, 2).flatten(2); }

// ATen's fused attention has no second derivative on the CPU.
at::Tensor TwiceDifferentiable(const at::Tensor& qkv, int64_t heads) {
  const auto parts = Split(qkv, heads);
  const at::Tensor future =
      at::full({qkv.size(1), qkv.size(1)}, -std::numeric_limits<float>::infinity(), qkv.options())
          .triu(1);
  const at::Tensor scores = parts[0].matmul(parts[1].mT()).div(std::sqrt(parts[0].size(3)));
  return Join(scores.add(future).softmax(3).matmul(parts[2]));
}

void CheckShape(const at::Tensor& qkv, int64_t heads) {
  TORCH_CHECK(qkv.dim() == 3 && heads > 0 && qkv.size(2) % 3 == 0 && qkv.size(2) / 3 % heads == 0,
              "attention takes [sequences, length, 3 * width], with a width that the heads divide,"
              " but got ",
              qkv.sizes(), " and ", heads, " heads");
}

bool Fits(const at::Tensor& qkv) {
  return internal::CanRunSgemm() && internal::CanRunRows() && internal::ArePlainFloats({qkv});
}

at::Tensor AttentionOp(const at::Tensor& qkv, int64_t heads) {
  CheckShape(qkv, heads);
  TORCH_CHECK(Fits(qkv), "baton::causal_attention needs fp32 and AVX2");
  at::Tensor output = at::empty({qkv.size(0), qkv.size(1), qkv.size(2) / 3}, qkv.options());
  float* y = output.mutable_data_ptr<float>();
  ForEachHead(qkv, heads, [&](const Head& head, float* scratch) { head.Forward(y, scratch); });
  return output;
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def("causal_attention(Tensor qkv, int heads) -> Tensor");
  library.impl("causal_attention", c10::DispatchKey::CPU, &AttentionOp);
}

struct AttentionFunction : torch::autograd::Function<AttentionFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& qkv, int64_t heads) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("baton::causal_attention", "")
                               .typed<decltype(AttentionOp)>();
    context->save_for_backward({qkv});
    context->saved_data["heads"] = heads;
    return op.call(qkv, heads);
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const variable_list saved = context->get_saved_variables();
    const int64_t heads = context->saved_data["heads"].toInt();
    if (c10::GradMode::is_enabled()) {
      return internal::DifferentiableGradients(saved, 2, incoming[0], [&](const variable_list& in) {
        return TwiceDifferentiable(in[0], heads);
      });
    }
    const at::Tensor output_gradient = internal::ResultGradient(incoming).contiguous();
    const at::Tensor gradient = at::empty(saved[0].sizes(), saved[0].options());
    const float* dy = output_gradient.const_data_ptr<float>();
    float* dx = gradient.mutable_data_ptr<float>();
    ForEachHead(saved[0], heads,
                [&](const Head& head, float* scratch) { head.Backward(dy, dx, scratch); });
    return {gradient, at::Tensor()};
  }
};

}  // namespace

at::Tensor CausalAttention(const at::Tensor& qkv, int64_t heads, double dropout) {
  CheckShape(qkv, heads);
  if (dropout == 0 && Fits(qkv)) return AttentionFunction::apply(qkv, heads);
  const auto parts = Split(qkv, heads);
  return Join(at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, dropout,
                                               /*is_causal=*/true));
}

}  // namespace baton::kernels
