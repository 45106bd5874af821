#include "baton/serialization/internal/read_boxes.h"

#include "absl/status/status_macros.h"

namespace baton::serialization::internal {

absl::Status ReadBoxes(const LazyTensor& whole, const module::internal::Extent& extent,
                       const at::Tensor& part) {
  for (const auto& box : extent.boxes) {
    LazyTensor source = whole;
    for (int64_t dim = 0; dim < std::ssize(box.sizes); ++dim) {
      ABSL_ASSIGN_OR_RETURN(source, source.Narrow(dim, box.offsets[dim], box.sizes[dim]));
    }
    ABSL_RETURN_IF_ERROR(source.ReadInto(box.Within(part)));
  }
  return absl::OkStatus();
}

}  // namespace baton::serialization::internal
