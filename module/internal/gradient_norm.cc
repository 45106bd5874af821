#include "baton/module/internal/gradient_norm.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/dot.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

namespace baton::module::internal {
namespace {

constexpr double kEpsilon = 1e-6;

// Appends fp32 scalars that add up to the sum of the squares of a vector on the CPU. One fp32 sum
// would lose digits over millions of terms, so a long vector is taken as rows. Their norms are one
// parallel pass, which is faster than a BLAS call for each piece.
void AddSquaresOfPieces(at::Tensor vector, std::vector<at::Tensor>& pieces) {
  constexpr int64_t kRow = 4096;
  constexpr int64_t kLongest = 1 << 17;
  if (const int64_t rows = vector.numel() / kRow; vector.numel() > kLongest) {
    const at::Tensor matrix = vector.slice(0, 0, rows * kRow).view({rows, kRow});
    pieces.push_back(at::linalg_vector_norm(matrix, 2, /*dim=*/1).square().sum());
    vector = vector.slice(0, rows * kRow);
  }
  if (vector.numel() > 0) pieces.push_back(at::dot(vector, vector));
}

}  // namespace

at::Tensor SumOfSquares(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> pieces;
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor values = tensor.is_sparse() ? tensor.coalesce().values() : tensor;
    if (values.is_cpu() && values.scalar_type() == at::kFloat) {
      AddSquaresOfPieces(values.reshape(-1), pieces);
    } else if (values.numel() > 0) {
      by_type[values.scalar_type()].push_back(values);
    }
  }
  at::Tensor sum = pieces.empty() ? at::zeros({}, at::kDouble) : at::stack(pieces).sum(at::kDouble);
  for (const auto& [type, list] : by_type) {
    // A norm overflows float16 long before the elements do.
    const auto wider = c10::elementSize(type) < 4 ? std::optional(at::kFloat) : std::nullopt;
    sum = at::stack(at::_foreach_norm(list, 2, wider)).to(at::kDouble).square().sum().add(sum);
  }
  return sum;
}

double ClipFactor(double norm, double clip) {
  return clip > 0 ? std::min(1.0, clip / (norm + kEpsilon)) : 1;
}

at::Tensor ClipFactor(const at::Tensor& norm, double clip) {
  return norm.add(kEpsilon).reciprocal().mul(clip).clamp_max(1);
}

}  // namespace baton::module::internal
