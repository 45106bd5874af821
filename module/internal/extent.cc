#include "baton/module/internal/extent.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "baton/module/weak_tensor_map.h"

namespace baton::module::internal {
namespace {

struct Registry {
  std::mutex mutex;
  WeakTensorMap<Extent> extents;
};

Registry& GetRegistry() {
  static auto* registry = new Registry;
  return *registry;
}

}  // namespace

at::Tensor Extent::Box::Within(const at::Tensor& part) const {
  at::Tensor view = part.detach();
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    view = view.narrow(dim, part_offsets[dim], sizes[dim]);
  }
  return view;
}

Extent Extent::Whole(at::IntArrayRef shape) {
  const std::vector<int64_t> origin(shape.size());
  return {shape.vec(), shape.vec(), {{shape.vec(), origin, origin}}};
}

Extent Extent::Of(const TensorSlice& slice) {
  Extent extent = Whole(slice.whole_shape);
  if (slice.ranges.empty()) return extent;
  const Box all = std::exchange(extent.boxes, {}).front();
  int64_t& held = extent.shape.at(slice.dim) = 0;
  for (const auto [begin, size] : slice.ranges) {
    Box& box = extent.boxes.emplace_back(all);
    box.sizes[slice.dim] = size;
    box.offsets[slice.dim] = begin;
    box.part_offsets[slice.dim] = held;
    held += size;
  }
  return extent;
}

Extent Extent::Rows(int64_t first, int64_t count) const {
  if (shape.empty() || count == shape[0]) return *this;
  Extent rows = {whole_shape, shape, {}};
  rows.shape[0] = count;
  for (Box box : boxes) {
    const int64_t begin = std::max(box.part_offsets[0], first);
    const int64_t end = std::min(box.part_offsets[0] + box.sizes[0], first + count);
    if (begin >= end) continue;
    box.offsets[0] += begin - box.part_offsets[0];
    box.part_offsets[0] = begin - first;
    box.sizes[0] = end - begin;
    rows.boxes.push_back(std::move(box));
  }
  return rows;
}

bool Extent::has_origin() const {
  return std::ranges::any_of(boxes, [](const Box& box) {
    return std::ranges::all_of(box.offsets, [](int64_t offset) { return offset == 0; });
  });
}

void SetExtent(const at::Tensor& tensor, Extent extent) {
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().extents[tensor] = std::move(extent);
}

Extent ExtentOf(const at::Tensor& tensor) {
  const std::lock_guard lock(GetRegistry().mutex);
  const Extent* marked = GetRegistry().extents.Find(tensor);
  return marked != nullptr ? *marked : Extent::Whole(tensor.sizes());
}

}  // namespace baton::module::internal
