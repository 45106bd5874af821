// Products and sums of fp32 CPU matrices, by the fastest route that this processor has. Autograd
// does not see them.
#ifndef BATON_KERNELS_INTERNAL_PRODUCT_H_
#define BATON_KERNELS_INTERNAL_PRODUCT_H_

#include <ATen/core/Tensor.h>

namespace baton::kernels::internal {

struct ProductOptions {
  float scale = 1;
  // Otherwise the result's old values are ignored, NaN included.
  bool accumulate = false;
  at::Tensor bias;
};

// result = scale * a b + bias, for any strides.
void Multiply(const at::Tensor& a, const at::Tensor& b, at::Tensor result,
              const ProductOptions& options = {});

// The sum of a matrix's rows.
at::Tensor SumRows(const at::Tensor& matrix);

// `x` as a matrix of its last dimension. It holds no graph, so deferred work may keep it.
at::Tensor AsMatrix(const at::Tensor& x);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_PRODUCT_H_
