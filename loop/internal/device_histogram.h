// A histogram that is counted on its tensor's device. Only `Read` waits for that device.
#ifndef BATON_LOOP_INTERNAL_DEVICE_HISTOGRAM_H_
#define BATON_LOOP_INTERNAL_DEVICE_HISTOGRAM_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "baton/loop/tensorboard.h"

namespace baton::loop::internal {

class DeviceHistogram {
 public:
  // Counts the finite elements of `values`, which must not be empty. Complex elements count by
  // their magnitude.
  DeviceHistogram(const at::Tensor& values, int64_t buckets);

  // Copies the histogram to the host. It has no counts if no element was finite.
  Histogram Read() const;

  int64_t elements() const { return elements_; }

 private:
  int64_t elements_;
  at::Tensor packed_;  // The minimum, the maximum, the sum, the sum of squares, and the counts.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_INTERNAL_DEVICE_HISTOGRAM_H_
