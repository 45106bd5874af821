// Turns a TensorSpec into data. These functions throw what LibTorch throws.
#ifndef BATON_SERIALIZATION_INTERNAL_TENSOR_READER_H_
#define BATON_SERIALIZATION_INTERNAL_TENSOR_READER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/serialization/internal/tensor_spec.h"

namespace baton::serialization::internal {

struct Request {
  at::ScalarType dtype;
  at::Device device = at::kCPU;
  bool mmap = false;
  int threads = 1;
};

// Reads the data into a new tensor that requires no gradient.
absl::StatusOr<at::Tensor> ReadTensor(const TensorSpec& spec, const Request& request);

// Reads the data into `destination`, which must have the spec's shape.
absl::Status ReadTensorInto(const TensorSpec& spec, const at::Tensor& destination, int threads);

// Implements LazyTensor::ForEachBlock.
absl::Status StreamTensor(const TensorSpec& spec, int64_t max_bytes, int threads,
                          absl::FunctionRef<absl::Status(const at::Tensor&)> consume);

// Sets `requires_grad` as saved, if the dtype allows it.
at::Tensor WithSavedFlags(const TensorSpec& spec, at::Tensor tensor);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_TENSOR_READER_H_
