// The core of recomputation: one recomputed call, a region, with its types erased.
//
// The first pass runs with gradients and builds the usual graph. But each tensor that autograd
// saves is dropped: the region appends an empty slot, which notes only its shape, type and device,
// and the graph's node gets a promise of that slot. The region also keeps a recipe: the function,
// its inputs, the generator and autocast states, the outside tensors that it uses, and any kept
// outputs.
//
// When backward first asks for a slot, the function runs again from the recipe, and the n-th tensor
// that it saves fills slot n, after a check that it has the form noted there. The second graph is
// thrown away. A slot is emptied when its node releases the promise, and by default the second pass
// stops as soon as it has filled the last slot that a node still wants.
#ifndef BATON_CHECKPOINT_INTERNAL_REGION_H_
#define BATON_CHECKPOINT_INTERNAL_REGION_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/checkpoint/options.h"

namespace baton::checkpoint::internal {

// Calls `first`, which uses `inputs`, and drops what it saves for backward. When backward asks for
// any of that, calls `again` with stand-ins for `inputs`, and takes what that saves instead.
void RunRegion(const RecomputeOptions& options, const std::vector<at::Tensor>& inputs,
               absl::FunctionRef<void()> first,
               std::function<void(const std::vector<at::Tensor>&)> again);

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_REGION_H_
