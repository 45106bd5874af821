// Products and sums of matrices of any floating-point type, by the fastest route that this
// processor or accelerator has. Autograd and autocast do not see them.
#ifndef BATON_KERNELS_INTERNAL_PRODUCT_H_
#define BATON_KERNELS_INTERNAL_PRODUCT_H_

#include <ATen/core/Tensor.h>
#include <c10/util/ArrayRef.h>

#include "baton/kernels/internal/gemm.h"

namespace baton::kernels::internal {

struct ProductOptions {
  double scale = 1;
  // Whether to add to the result. Otherwise its old values are ignored, NaN included.
  bool accumulate = false;
  at::Tensor bias;
};

// result = scale * a b + bias, for any strides. The product is in the type of a, to which b may be
// rounded on the way, as by `CastWeight`. So an fp32 master weight needs no bf16 copy, and a bf16
// product can be added to an fp32 gradient.
void Multiply(const at::Tensor& a, const at::Tensor& b, const at::Tensor& result,
              const ProductOptions& options = {});

struct Term {
  at::Tensor a, b;
};

// `Multiply` with a sum of one or more products in place of a b. Every a has the same type.
void MultiplyAndSum(c10::ArrayRef<Term> terms, const at::Tensor& result,
                    const ProductOptions& options = {});

enum class Bf16Route {
  kAmx,      // `AmxGemm`.
  kAvx512,   // `ParallelBf16Gemm`, on other cores with bf16 instructions.
  kWidened,  // An fp32 product of the rounded operands, which is faster than emulating bf16.
};

// How the CPU multiplies bf16. Only tests and benchmarks assign to it.
Bf16Route& CpuBf16Route();

// Returns the single-threaded product of `CpuBf16Route`, or null for `kWidened`.
GemmFunction OwnBf16Gemm();

// The type in which sums of `type` are kept: at least fp32.
inline at::ScalarType SumType(at::ScalarType type) { return c10::promoteTypes(type, at::kFloat); }

// The sum of a matrix's rows, in its `SumType`.
at::Tensor SumRows(const at::Tensor& matrix);

// `x` as a matrix of its last dimension. It holds no graph, so deferred work may keep it.
at::Tensor AsMatrix(const at::Tensor& x);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_PRODUCT_H_
