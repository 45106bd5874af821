// The rows of an fp32 or bf16 tensor as floats, so that a pass of rows.h serves both types. A bf16
// row goes through a buffer that stays in the first-level cache, and an fp32 row is used in place.
//
//   FloatRows in(x), out(y);  // A pair for each thread.
//   GeluRow(in.Read(i), out.Draft(i), width);
//   out.Commit(i);
#ifndef BATON_KERNELS_INTERNAL_FLOAT_ROWS_H_
#define BATON_KERNELS_INTERNAL_FLOAT_ROWS_H_

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "baton/kernels/internal/rows.h"

namespace baton::kernels::internal {

inline bool HasFloatRows(const at::Tensor& x) {
  return CanRunRows() && x.is_cpu() &&
         (x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16);
}

class FloatRows {
 public:
  // `x` satisfies `HasFloatRows`, and is contiguous or a matrix with contiguous rows. If it is
  // undefined, every row is null.
  explicit FloatRows(const at::Tensor& x) {
    if (!x.defined()) return;
    // Asking for a mutable pointer would copy a lazily cloned tensor that is only read.
    data_ = const_cast<void*>(x.const_data_ptr());
    width_ = x.size(-1);
    stride_ = x.dim() == 2 ? x.stride(0) : width_;
    if (x.scalar_type() == at::kBFloat16) buffer_.resize(width_);
  }

  // The row's values, until the next call.
  const float* Read(int64_t row) {
    if (!buffer_.empty()) WidenRow(Bits(row), buffer_.data(), width_);
    return Draft(row);
  }

  // Where to put the row's new values, before `Commit`.
  float* Draft(int64_t row) {
    return buffer_.empty() ? static_cast<float*>(data_) + row * stride_ : buffer_.data();
  }

  void Commit(int64_t row) {
    if (!buffer_.empty()) RoundRow(buffer_.data(), Bits(row), width_);
  }

  // Sets the row to `values`, which may be the row itself.
  void Write(int64_t row, const float* values) {
    if (!buffer_.empty()) return RoundRow(values, Bits(row), width_);
    if (values != Draft(row)) std::copy_n(values, width_, Draft(row));
  }

 private:
  uint16_t* Bits(int64_t row) const { return static_cast<uint16_t*>(data_) + row * stride_; }

  void* data_ = nullptr;
  int64_t width_ = 0, stride_ = 0;
  std::vector<float> buffer_;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_FLOAT_ROWS_H_
