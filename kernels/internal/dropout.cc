#include "baton/kernels/internal/dropout.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>

#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/rows.h"
#include "baton/module/seeds.h"

namespace baton::kernels::internal {
namespace {

// Sets `result` to the masked matrix plus `addend`, which may be `result` or undefined.
void MaskRows(const at::Tensor& matrix, const DropoutMask& mask, const at::Tensor& addend,
              const at::Tensor& result) {
  const at::Tensor dense = matrix.contiguous();
  const FloatRows x(dense), added(addend), y(result);
  const int64_t width = dense.size(1);
  BalancedFor(dense.size(0), width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const RowMask row = {module::DeriveSeed(mask.seed, i), mask.first_column, mask.probability};
      MaskRow(row, x[i], added[i], y[i], width);
    }
  });
}

}  // namespace

int64_t DrawMaskSeed() { return at::randint(int64_t{1} << 53, {}, at::kLong).item<int64_t>(); }

at::Tensor MaskOf(const at::Tensor& x, const DropoutMask& mask) {
  const at::Tensor ones = at::ones(x.sizes(), at::kFloat);
  if (x.numel() == 0) return ones.to(x.options());
  return Masked(ones.view({-1, x.size(-1)}), mask).view(x.sizes()).to(x.options());
}

at::Tensor Masked(const at::Tensor& matrix, const DropoutMask& mask) {
  if (mask.probability == 0) return matrix;
  if (!HasFloatRows(matrix)) return matrix.mul(MaskOf(matrix, mask));
  at::Tensor result = at::empty(matrix.sizes(), matrix.options());
  MaskRows(matrix, mask, {}, result);
  return result;
}

void AddMasked(const at::Tensor& matrix, const DropoutMask& mask, const at::Tensor& sum) {
  if (HasFloatRows(matrix)) return MaskRows(matrix, mask, sum, sum);
  sum.add_(Masked(matrix, mask));
}

}  // namespace baton::kernels::internal
