// A lazy tensor whose elements come from a function.
#ifndef BATON_SERIALIZATION_WRITE_COMPUTED_TENSOR_H_
#define BATON_SERIALIZATION_WRITE_COMPUTED_TENSOR_H_

#include <ATen/core/Tensor.h>

#include <functional>

#include "absl/status/statusor.h"
#include "baton/serialization/lazy_tensor.h"

namespace baton::serialization::internal {

// Each read calls `compute`, whose result must have this dtype and shape.
LazyTensor ComputedTensor(at::ScalarType dtype, at::IntArrayRef shape,
                          std::function<absl::StatusOr<at::Tensor>()> compute);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_COMPUTED_TENSOR_H_
