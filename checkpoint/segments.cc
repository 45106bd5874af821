#include "baton/checkpoint/segments.h"

#include <c10/util/Exception.h>

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace baton::checkpoint {

std::vector<int> internal::SegmentSizes(int layers, int segments) {
  TORCH_CHECK(layers >= 0 && segments > 0, "cannot cut ", layers, " layers into ", segments,
              " segments; there must be at least one segment");
  std::vector<int> sizes(std::min(layers, segments));
  for (int i = 0; i < std::ssize(sizes); ++i) {
    sizes[i] = layers / segments + (i < layers % segments ? 1 : 0);
  }
  return sizes;
}

RecomputeOptions internal::ForSegment(RecomputeOptions options, int first, int end) {
  absl::StrAppend(&options.name, "[", first, ":", end, "]");
  return options;
}

}  // namespace baton::checkpoint
