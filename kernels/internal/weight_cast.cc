#include "baton/kernels/internal/weight_cast.h"

#include <ATen/ops/empty_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cstdint>

#include "baton/kernels/internal/dither.h"
#include "baton/kernels/internal/parallel.h"

namespace baton::kernels::internal {

at::Tensor CastWeight(const at::Tensor& weight, at::ScalarType type) {
  if (type != at::kBFloat16 || weight.scalar_type() == type || !weight.is_cpu() ||
      !weight.is_floating_point() || weight.dim() != 2) {
    return weight.to(type);
  }
  // A transposed weight keeps its strides.
  const at::Tensor dense =
      (weight.is_non_overlapping_and_dense() ? weight : weight.contiguous()).to(at::kFloat);
  // The backward of `to` saves no values, so its result can be overwritten.
  const bool tracked = c10::GradMode::is_enabled() && dense.requires_grad();
  at::Tensor result = tracked ? dense.to(type) : at::empty_like(dense, type);
  const float* in = dense.const_data_ptr<float>();
  auto* out = static_cast<uint16_t*>(result.mutable_data_ptr());
  ParallelFor(dense.numel(), 1, [&](int64_t begin, int64_t end) {
    std::transform(in + begin, in + end, out + begin, Dither);
  });
  return result;
}

}  // namespace baton::kernels::internal
