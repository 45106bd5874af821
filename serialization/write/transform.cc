#include "baton/serialization/write/transform.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/write/computed_tensor.h"
#include "baton/serialization/write/tensor_bytes.h"

namespace baton::serialization::internal {
namespace {

absl::StatusOr<at::Tensor> Apply(const Transform& transform, const std::string& name,
                                 const at::Tensor& input) {
  const c10::NoGradGuard no_grad;
  absl::StatusOr<at::Tensor> output =
      base::Catching([&]() -> absl::StatusOr<at::Tensor> { return transform(name, input); });
  if (output.ok() && !output->defined()) output = absl::InvalidArgumentError("it gave no tensor");
  ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("the transform of ", name), output.status()));
  return output;
}

absl::StatusOr<LazyTensor> TryOn(const at::Tensor& input, const LazyTensor& tensor,
                                 const std::string& name,
                                 const std::shared_ptr<const Transform>& transform) {
  const int64_t version = input._version();
  ABSL_ASSIGN_OR_RETURN(const at::Tensor output, Apply(*transform, name, input));
  if (output.is_same(input) && input._version() == version) return tensor;
  return ComputedTensor(output.scalar_type(), output.sizes(),
                        [tensor, name, transform]() -> absl::StatusOr<at::Tensor> {
                          ABSL_ASSIGN_OR_RETURN(const at::Tensor data, tensor.Materialize());
                          return Apply(*transform, name, data.detach());
                        });
}

}  // namespace

absl::StatusOr<LazyTensor> Transformed(const LazyTensor& tensor, const std::string& name,
                                       const std::shared_ptr<const Transform>& transform) {
  if (!*transform || !tensor.has_data()) return tensor;
  // Inference tensors have no version, which is what shows a change in place.
  const c10::InferenceMode versioned(false);
  if (IsDense(tensor)) {
    const at::Tensor meta = at::empty(tensor.shape(), at::device(at::kMeta).dtype(tensor.dtype()));
    if (auto result = TryOn(meta, tensor, name, transform); result.ok()) return result;
  }
  ABSL_ASSIGN_OR_RETURN(const at::Tensor data, tensor.Materialize());
  return TryOn(data.detach(), tensor, name, transform);
}

}  // namespace baton::serialization::internal
