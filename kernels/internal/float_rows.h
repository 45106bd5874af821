// The rows of an fp32 or bf16 tensor, for the passes of rows.h.
//
//   const FloatRows in(x), out(y);
//   GeluRow(in[i], out[i], width);
#ifndef BATON_KERNELS_INTERNAL_FLOAT_ROWS_H_
#define BATON_KERNELS_INTERNAL_FLOAT_ROWS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "baton/kernels/internal/row.h"

namespace baton::kernels::internal {

inline bool HasFloatRows(const at::Tensor& x) {
  return x.is_cpu() && (x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16);
}

class FloatRows {
 public:
  // `x` satisfies `HasFloatRows`, and is contiguous or a matrix with contiguous rows. If it is
  // undefined, every row is null.
  explicit FloatRows(const at::Tensor& x) {
    if (!x.defined()) return;
    // Asking for a mutable pointer would copy a lazily cloned tensor that is only read.
    first_ = {const_cast<void*>(x.const_data_ptr()), x.scalar_type() == at::kBFloat16};
    stride_ = x.dim() == 2 ? x.stride(0) : x.size(-1);
  }

  Row operator[](int64_t row) const { return first_ + row * stride_; }

 private:
  Row first_;
  int64_t stride_ = 0;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_FLOAT_ROWS_H_
