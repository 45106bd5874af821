// How a loop reaches the other ranks, without depending on a process group.
//
//   const Reduce reduce = [&](const at::Tensor& values) { return group.AllReduce(values); };
#ifndef BATON_LOOP_REDUCE_H_
#define BATON_LOOP_REDUCE_H_

#include <ATen/core/Tensor.h>

#include <functional>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace baton::loop {

// Sums a small float64 CPU tensor over all ranks, in place. An empty function means that there is
// only one rank.
using Reduce = std::function<absl::Status(const at::Tensor& values)>;

// Replaces `values` with their sums over all ranks. Every rank must call this, with equally many
// values. Returns the error of `reduce`, and does nothing if `reduce` is empty.
absl::Status SumOverRanks(const Reduce& reduce, absl::Span<double> values);

}  // namespace baton::loop

#endif  // BATON_LOOP_REDUCE_H_
