#include "baton/kernels/internal/weight_cast.h"

#include <ATen/ops/empty_like.h>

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
  at::Tensor result = at::empty_like(dense, type);
  const float* in = dense.const_data_ptr<float>();
  auto* out = static_cast<uint16_t*>(result.mutable_data_ptr());
  ParallelFor(dense.numel(), 1, [&](int64_t begin, int64_t end) {
    std::transform(in + begin, in + end, out + begin, Dither);
  });
  return result;
}

}  // namespace baton::kernels::internal
