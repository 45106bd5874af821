#include "baton/module/internal/gradient_norm.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/dot.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>
#include <optional>

namespace baton::module::internal {
namespace {

constexpr double kEpsilon = 1e-6;

}  // namespace

at::Tensor SumOfSquares(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> pieces;
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor values = tensor.is_sparse() ? tensor.coalesce().values() : tensor;
    if (values.is_cpu() && values.scalar_type() == at::kFloat) {
      // On the CPU, fp32 loses digits over millions of terms, so each piece is summed apart.
      for (const at::Tensor& piece : values.reshape(-1).split(1 << 17)) {
        pieces.push_back(at::dot(piece, piece));
      }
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
