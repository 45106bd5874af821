// A lazy tensor whose elements come from a function.
#ifndef BATON_SERIALIZATION_WRITE_COMPUTED_TENSOR_H_
#define BATON_SERIALIZATION_WRITE_COMPUTED_TENSOR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "baton/serialization/lazy_tensor.h"

namespace baton::serialization::internal {

// Each read calls `compute`, whose result must have this dtype and shape.
LazyTensor ComputedTensor(at::ScalarType dtype, at::IntArrayRef shape,
                          std::function<absl::StatusOr<at::Tensor>()> compute);

// Like `ComputedTensor`, but computes blocks of `block_rows` rows, of which only one exists at a
// time. The shape must have a first dimension.
using ComputeRows = std::function<absl::StatusOr<at::Tensor>(int64_t first, int64_t count)>;
LazyTensor ComputedRows(at::ScalarType dtype, at::IntArrayRef shape, int64_t block_rows,
                        const ComputeRows& compute);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_COMPUTED_TENSOR_H_
