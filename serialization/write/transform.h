// Applies a `KeyMap`'s transform without reading the tensor.
#ifndef BATON_SERIALIZATION_WRITE_TRANSFORM_H_
#define BATON_SERIALIZATION_WRITE_TRANSFORM_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "baton/serialization/lazy_tensor.h"

namespace baton::serialization::internal {

using Transform = std::function<at::Tensor(const std::string& name, const at::Tensor& tensor)>;

// Returns a lazy tensor that applies `transform` when it is read, or `tensor` itself if `transform`
// is empty or leaves it alone. This call reads the data only for a transform that cannot run on a
// meta tensor, or a tensor that is not dense.
absl::StatusOr<LazyTensor> Transformed(const LazyTensor& tensor, const std::string& name,
                                       const std::shared_ptr<const Transform>& transform);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_TRANSFORM_H_
