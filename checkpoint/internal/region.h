// One recomputed call, with its types erased.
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
