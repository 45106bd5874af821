// Reading a rank's part of a tensor that is stored whole.
#ifndef BATON_SERIALIZATION_INTERNAL_READ_BOXES_H_
#define BATON_SERIALIZATION_INTERNAL_READ_BOXES_H_

#include "absl/status/status.h"
#include "baton/module/internal/extent.h"
#include "baton/serialization/lazy_tensor.h"

namespace baton::serialization::internal {

// Reads the boxes of `whole` that `extent` lists into `part`. `whole` must have the extent's whole
// shape, and `part` the shape of the rank's part.
absl::Status ReadBoxes(const LazyTensor& whole, const module::internal::Extent& extent,
                       const at::Tensor& part);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_READ_BOXES_H_
