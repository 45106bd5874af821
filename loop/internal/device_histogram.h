// A histogram that is counted on its tensor's device, which nothing waits for until it is read.
#ifndef BATON_LOOP_INTERNAL_DEVICE_HISTOGRAM_H_
#define BATON_LOOP_INTERNAL_DEVICE_HISTOGRAM_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "baton/loop/tensorboard.h"

namespace baton::loop::internal {

class DeviceHistogram {
 public:
  // Of the finite elements. `values` is not empty. Complex ones count by their magnitude.
  DeviceHistogram(const at::Tensor& values, int64_t buckets);

  // Has no counts if no element was finite.
  Histogram Read() const;

  int64_t elements() const { return elements_; }

 private:
  int64_t elements_;
  at::Tensor packed_;  // The least, the greatest, the sum, the sum of squares, and the counts.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_INTERNAL_DEVICE_HISTOGRAM_H_
