// Recomputing a sequence of layers in segments, each of which holds only its input. Memory is least
// when the number of segments is about the square root of the number of layers.
//
//   torch::nn::Sequential model = ...;
//   at::Tensor y = checkpoint::RecomputeSegments(*model, 4, x);
#ifndef BATON_CHECKPOINT_SEGMENTS_H_
#define BATON_CHECKPOINT_SEGMENTS_H_

#include <functional>
#include <iterator>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "baton/checkpoint/recompute.h"

namespace baton::checkpoint {

namespace internal {

// Returns the number of layers in each segment, the longer segments first.
std::vector<int> SegmentSizes(int layers, int segments);

// Returns `options`, with "[first:end]" appended to its name.
RecomputeOptions ForSegment(RecomputeOptions options, int first, int end);

template <typename Value, typename Layer>
Value CallLayer(Layer& layer, Value value) {
  if constexpr (std::is_invocable_v<Layer&, Value>) {
    return std::invoke(layer, std::move(value));
  } else if constexpr (requires { layer->forward(std::move(value)); }) {
    return layer->forward(std::move(value));
  } else {
    return layer.template forward<Value>(std::move(value));
  }
}

}  // namespace internal

// Passes `value` through `layers`: a range of callables, module holders, pointers to modules or
// `AnyModule`s, each of which takes and returns a `Value`. The last segment is not recomputed,
// since backward begins with it. Segments differ in size by at most one, and none is empty, so
// there are fewer if there are fewer layers. Throws `c10::Error` unless `segments` is positive.
template <typename Range, typename Value>
Value RecomputeSegments(const Range& layers, int segments, Value value,
                        const RecomputeOptions& options = {}) {
  using Layer = std::decay_t<decltype(*std::begin(layers))>;
  const int count = static_cast<int>(std::distance(std::begin(layers), std::end(layers)));
  int first = 0;
  for (const int size : internal::SegmentSizes(count, segments)) {
    const auto begin = std::next(std::begin(layers), first);
    auto run = [segment = std::vector<Layer>(begin, std::next(begin, size))](Value x) mutable {
      for (Layer& layer : segment) x = internal::CallLayer(layer, std::move(x));
      return x;
    };
    const int end = first + size;
    value = end == count ? run(std::move(value))
                         : RecomputeWith(internal::ForSegment(options, first, end), std::move(run),
                                         std::move(value));
    first = end;
  }
  return value;
}

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_SEGMENTS_H_
