#include "baton/module/internal/gradient_norm.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/cat.h>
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

// Appends the norms of consecutive pieces of a vector on the CPU. One fp32 sum would lose digits
// over millions of terms, so a long vector is taken as rows, whose norms are one parallel pass.
void AddNormsOfPieces(at::Tensor vector, std::vector<at::Tensor>& norms) {
  constexpr int64_t kRow = 4096;
  if (const int64_t rows = vector.numel() / kRow; rows > 0) {
    norms.push_back(at::linalg_vector_norm(vector.as_strided({rows, kRow}, {kRow, 1}), 2, 1));
    if (vector.numel() == rows * kRow) return;
    vector = vector.slice(0, rows * kRow);
  }
  norms.push_back(at::linalg_vector_norm(vector, 2, /*dim=*/0, /*keepdim=*/true));
}

}  // namespace

at::Tensor SumOfSquares(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> norms;
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor values = tensor.is_sparse() ? tensor.coalesce().values() : tensor;
    if (values.is_cpu() && values.scalar_type() == at::kFloat) {
      AddNormsOfPieces(values.contiguous().view(-1), norms);
    } else if (values.numel() > 0) {
      by_type[values.scalar_type()].push_back(values);
    }
  }
  at::Tensor sum =
      norms.empty() ? at::zeros({}, at::kDouble) : at::cat(norms).to(at::kDouble).square().sum();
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
