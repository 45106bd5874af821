#include "baton/kernels/internal/product.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstdint>

#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sgemm.h"

namespace baton::kernels::internal {
namespace {

at::Tensor WithUnitStride(const at::Tensor& x) {
  if (x.stride(0) == 1 || x.stride(1) == 1) return x;
  return x.clone(at::MemoryFormat::Contiguous);
}

Operand OperandOf(const at::Tensor& x) {
  return {x.const_data_ptr<float>(), x.stride(0), x.stride(1)};
}

// Each thread takes a band of the longer side, so that what they all read is the smaller operand.
void SgemmOnThreads(const SgemmArguments& whole) {
  constexpr int64_t kBand = 64;
  constexpr int64_t kProductsPerElement = 32;
  const int64_t longer = std::max(whole.m, whole.n);
  const int64_t cost = kBand * std::min(whole.m, whole.n) * whole.k / kProductsPerElement;
  ParallelFor((longer + kBand - 1) / kBand, cost, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kBand;
    const int64_t size = std::min(longer, end * kBand) - first;
    SgemmArguments part = whole;
    if (whole.m > whole.n) {
      part.m = size;
      part.a = whole.a.From(first, 0);
      part.c += first * whole.c_stride;
    } else {
      part.n = size;
      part.b = whole.b.From(0, first);
      part.c += first;
      if (part.bias != nullptr) part.bias += first;
    }
    Sgemm(part);
  });
}

}  // namespace

void Multiply(const at::Tensor& a, const at::Tensor& b, at::Tensor result,
              const ProductOptions& options) {
  const int64_t m = a.size(0);
  const int64_t n = b.size(1);
  const int64_t k = a.size(1);
  const bool biased = options.bias.defined();
  TORCH_CHECK(b.size(0) == k && result.size(0) == m && result.size(1) == n &&
                  (!biased || options.bias.numel() == n),
              "cannot multiply ", a.sizes(), " by ", b.sizes(), " into ", result.sizes());
  // Packing does not pay for a product that is nearly one with a vector.
  constexpr int64_t kThinnest = 8;
  if (SgemmBeatsBlas() && std::min({m, n, k}) >= kThinnest && result.stride(1) == 1) {
    const at::Tensor left = WithUnitStride(a);
    const at::Tensor right = WithUnitStride(b);
    const at::Tensor bias = biased ? options.bias.contiguous() : at::Tensor();
    SgemmOnThreads({m, n, k, OperandOf(left), OperandOf(right), result.mutable_data_ptr<float>(),
                    result.stride(0), options.scale, options.accumulate,
                    biased ? bias.const_data_ptr<float>() : nullptr});
  } else if (biased && !options.accumulate) {
    at::addmm_out(result, options.bias, a, b, /*beta=*/1, options.scale);
  } else {
    result.addmm_(a, b, /*beta=*/options.accumulate ? 1 : 0, options.scale);
    if (biased) result.add_(options.bias);
  }
}

at::Tensor SumRows(const at::Tensor& matrix) {
  // ATen's pairwise sum is slower, but its error grows less with the number of rows.
  constexpr int64_t kMostRows = 1024;
  const int64_t rows = matrix.size(0);
  const int64_t columns = matrix.size(1);
  if (!CanRunRows() || !matrix.is_contiguous() || rows > kMostRows) return matrix.sum(0);
  at::Tensor sum = at::zeros({columns}, matrix.options());
  const float* in = matrix.const_data_ptr<float>();
  float* out = sum.mutable_data_ptr<float>();
  for (int64_t row = 0; row < rows; ++row) AddRow(in + row * columns, out, columns);
  return sum;
}

at::Tensor AsMatrix(const at::Tensor& x) { return x.detach().reshape({-1, x.size(-1)}); }

}  // namespace baton::kernels::internal
