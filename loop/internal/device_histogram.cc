#include "baton/loop/internal/device_histogram.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <limits>

namespace baton::loop::internal {

// `histc` and `bincount` would wait for the device, to learn the range.
DeviceHistogram::DeviceHistogram(const at::Tensor& values, int64_t buckets)
    : elements_(values.numel()) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const at::Tensor dense = values.detach().to_dense();
  const at::Tensor all = (dense.is_complex() ? dense.abs() : dense).flatten().to(at::kDouble);
  const at::Tensor finite = all.isfinite();
  const at::Tensor least = all.where(finite, kInfinity).min();
  const at::Tensor greatest = all.where(finite, -kInfinity).max();
  at::Tensor clean = all.where(finite, 0);
  const at::Tensor moments = at::stack({least, greatest, clean.sum(), clean.square().sum()});
  clean.sub_(least).div_(greatest.sub(least)).mul_(buckets);
  // A range without width gives NaN, which this makes 0.
  const at::Tensor bucket = clean.where(clean.gt(0), 0).clamp_max(buckets - 1).to(at::kLong);
  at::Tensor counts = all.new_zeros({buckets});
  counts.scatter_add_(0, bucket, finite.to(at::kDouble));
  packed_ = at::cat({moments, counts});
}

Histogram DeviceHistogram::Read() const {
  const at::Tensor host = packed_.cpu();
  const double* data = host.const_data_ptr<double>();
  Histogram histogram{data[0], data[1], data[2], data[3], {data + 4, data + host.numel()}};
  if (histogram.min > histogram.max) return {};
  if (histogram.min == histogram.max) histogram.counts.resize(1);
  return histogram;
}

}  // namespace baton::loop::internal
