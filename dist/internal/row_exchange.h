// An all-gather and a reduce-scatter, in place, of a tensor whose rows the ranks divide.
//
// Gloo's own all-gather fills a temporary of the full size, and its reduce-scatter is an all-reduce
// of a clone. So over Gloo each of the n ranks exchanges rows directly with each other rank. A rank
// then sends (n - 1) / n of the tensor, and gathered rows land in their final place. NCCL's own
// collectives are used as they are, and those calls have been compiled but not run.
#ifndef BATON_DIST_INTERNAL_ROW_EXCHANGE_H_
#define BATON_DIST_INTERNAL_ROW_EXCHANGE_H_

#include <ATen/core/Tensor.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace baton::dist::internal {

// Whether `tensor` is dense and contiguous, and has a dimension to divide.
bool HasRows(const at::Tensor& tensor);

// Returns the rows of rank `member`, out of `size` ranks, as a view. It may be empty.
at::Tensor RowsOf(const at::Tensor& tensor, int member, int size);

// Start the all-gather and the reduce-scatter. `backend` is Gloo for a CPU tensor, and otherwise
// NCCL. Both throw what the backend throws.
c10::intrusive_ptr<c10d::Work> GatherRows(c10d::Backend& backend, at::Tensor tensor);
c10::intrusive_ptr<c10d::Work> ReduceRows(c10d::Backend& backend, at::Tensor tensor);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_ROW_EXCHANGE_H_
