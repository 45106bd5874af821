// Which elements of a whole parameter a tensor holds, when ranks divide the parameter among them.
//
//   const Extent extent = ExtentOf(parameter);
//   for (const Extent::Box& box : extent.boxes) Write(box.offsets, box.Within(parameter));
#ifndef BATON_MODULE_INTERNAL_EXTENT_H_
#define BATON_MODULE_INTERNAL_EXTENT_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "baton/module/internal/tensor_split.h"

namespace baton::module::internal {

struct Extent {
  // A rectangular block of the whole parameter that the part holds.
  struct Box {
    // The box's elements in `part`, a tensor of the extent's `shape`, as a detached view.
    at::Tensor Within(const at::Tensor& part) const;

    std::vector<int64_t> sizes;
    std::vector<int64_t> offsets;       // In the whole parameter.
    std::vector<int64_t> part_offsets;  // In the tensor that holds the part.
  };

  static Extent Whole(at::IntArrayRef shape);
  static Extent Of(const TensorSlice& slice);

  // Returns the extent of `count` rows of the part, from its row `first`. A scalar counts as one
  // row.
  Extent Rows(int64_t first, int64_t count) const;

  bool is_whole() const { return shape == whole_shape; }
  // Whether the part has the whole parameter's first element, as exactly one part does.
  bool has_origin() const;

  std::vector<int64_t> whole_shape;
  std::vector<int64_t> shape;  // Of the part, which the boxes tile.
  std::vector<Box> boxes;
};

// Records that `tensor` holds `extent`, for as long as the tensor lives. The record goes with the
// tensor's identity, and not with its views. Thread-safe.
void SetExtent(const at::Tensor& tensor, Extent extent);
// Returns the extent recorded for `tensor`, or else that of a whole tensor. Thread-safe.
Extent ExtentOf(const at::Tensor& tensor);

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_EXTENT_H_
