// How a function is recomputed.
//
//   checkpoint::RecomputeWith({.mode = checkpoint::Mode::kSelective, .name = "h.3"}, block, x);
#ifndef BATON_CHECKPOINT_OPTIONS_H_
#define BATON_CHECKPOINT_OPTIONS_H_

#include <functional>
#include <string>
#include <string_view>

#include "baton/checkpoint/mode.h"

namespace baton::checkpoint {

// Whether `op`, such as "aten::addmm", is expensive to recompute: a matrix product, a convolution,
// fused attention, or one of Baton's own kernels ("baton::...").
bool IsDearOp(std::string_view op);

struct RecomputeOptions {
  Mode mode = Mode::kFull;
  // The layer's name in error messages.
  std::string name;
  // Under `kSelective`, chooses the ops whose outputs are kept. It sees ops as autograd does, so
  // `linear` arrives as "aten::addmm" or "aten::mm". Views and in-place ops are never kept. Null
  // keeps nothing.
  std::function<bool(std::string_view op)> keep = IsDearOp;
  // Whether the recomputation ends with the last tensor that backward needs. Running to the end
  // also catches a function that saves more tensors the second time.
  bool stop_early = true;
};

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_OPTIONS_H_
