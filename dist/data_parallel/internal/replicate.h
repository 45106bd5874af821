// Making every member of a group hold the same tensors.
#ifndef BATON_DIST_DATA_PARALLEL_INTERNAL_REPLICATE_H_
#define BATON_DIST_DATA_PARALLEL_INTERNAL_REPLICATE_H_

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

// Returns a detached view of `tensor` without the repeats that `expand` makes, so that it can be
// written to.
at::Tensor Unexpanded(const at::Tensor& tensor);

// Broadcasts the tensors in `by_owner[r]` from member r, in place. Small ones travel together,
// and sparse ones are left as they are.
absl::Status Replicate(const Group& group, const std::vector<std::vector<at::Tensor>>& by_owner);

// Describes each tensor's type, whole shape and need for a gradient, for `CheckAgreement`.
std::map<std::string, std::string> DescribeTensors(const module::NamedTensors& tensors);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_DATA_PARALLEL_INTERNAL_REPLICATE_H_
