#include "baton/loop/job/internal/parts.h"

#include <ATen/ops/empty.h>

#include "absl/status/status_macros.h"
#include "baton/serialization/internal/read_boxes.h"

namespace baton::loop::internal {

void AppendPart(const std::vector<std::string>& path, const at::Tensor& part,
                const module::internal::Extent& extent, std::vector<serialization::Shard>& share) {
  if (extent.is_whole()) return share.push_back({path, part.detach(), {}, {}});
  for (const auto& box : extent.boxes) {
    share.push_back({path, box.Within(part), extent.whole_shape, box.offsets});
  }
}

absl::Status ReadPartInto(const serialization::LazyTensor& whole,
                          const module::internal::Extent& extent, const at::Tensor& part) {
  if (extent.is_whole()) return whole.ReadInto(part);
  if (whole.shape() != at::IntArrayRef(extent.whole_shape)) {
    return absl::FailedPreconditionError(
        c10::str("it has the shape ", whole.shape(), " and its parameter ",
                 at::IntArrayRef(extent.whole_shape), ", so ranks cannot divide it"));
  }
  return serialization::internal::ReadBoxes(whole, extent, part);
}

absl::StatusOr<at::Tensor> ReadPart(const serialization::LazyTensor& whole,
                                    const module::internal::Extent& extent) {
  if (extent.is_whole()) return whole.Materialize();
  at::Tensor part = at::empty(extent.shape, whole.dtype());
  ABSL_RETURN_IF_ERROR(ReadPartInto(whole, extent, part));
  return part;
}

}  // namespace baton::loop::internal
