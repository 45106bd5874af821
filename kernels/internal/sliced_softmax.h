// Cross-entropy from logits of which each peer of tensor parallelism has some classes.
#ifndef BATON_KERNELS_INTERNAL_SLICED_SOFTMAX_H_
#define BATON_KERNELS_INTERNAL_SLICED_SOFTMAX_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "baton/module/internal/tensor_split.h"

namespace baton::kernels::internal {

// Returns the summed loss in fp64, which is the same on all peers. This peer's logits[tokens,
// classes] begin at `first_class`, and are overwritten. If `dlogits` is defined, it gets their
// gradient. It may be the logits themselves, or of a narrower type.
at::Tensor ScoreSlice(const at::Tensor& logits, const at::Tensor& target, const at::Tensor& dlogits,
                      int64_t first_class, const module::internal::TensorPeers& peers);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_SLICED_SOFTMAX_H_
