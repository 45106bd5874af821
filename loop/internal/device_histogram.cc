#include "baton/loop/internal/device_histogram.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <limits>
#include <vector>

namespace baton::loop::internal {

// `histc` and `bincount` would wait for the device, to learn the range.
DeviceHistogram::DeviceHistogram(const at::Tensor& values, int64_t buckets)
    : elements_(values.numel()) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const at::Tensor dense = values.detach().to_dense();
  // Each element costs about 40 bytes of temporaries, so they are made for one part at a time.
  const std::vector<at::Tensor> parts = dense.flatten().split(int64_t{1} << 20);
  const auto widened = [](const at::Tensor& part) {
    return (part.is_complex() ? part.abs() : part).to(at::kDouble);
  };
  at::Tensor counts = dense.new_zeros({buckets}, at::kDouble);
  at::Tensor least = counts.new_full({}, kInfinity);
  at::Tensor greatest = counts.new_full({}, -kInfinity);
  for (const at::Tensor& part : parts) {
    const at::Tensor all = widened(part);
    const at::Tensor finite = all.isfinite();
    least = least.minimum(all.where(finite, kInfinity).min());
    greatest = greatest.maximum(all.where(finite, -kInfinity).max());
  }
  const at::Tensor sums = counts.new_zeros({2});
  for (const at::Tensor& part : parts) {
    const at::Tensor all = widened(part);
    const at::Tensor finite = all.isfinite();
    at::Tensor clean = all.where(finite, 0);
    sums.add_(at::stack({clean.sum(), clean.square().sum()}));
    clean.sub_(least).div_(greatest.sub(least)).mul_(buckets);
    // A range without width gives NaN, which this makes 0.
    const at::Tensor bucket = clean.where(clean.gt(0), 0).clamp_max(buckets - 1).to(at::kLong);
    counts.scatter_add_(0, bucket, finite.to(at::kDouble));
  }
  packed_ = at::cat({at::stack({least, greatest}), sums, counts});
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
