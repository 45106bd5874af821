// What a module keeps of tensor parallelism, once `PlanTensorSplit`'s plan has cut it.
#ifndef BATON_NN_INTERNAL_SHARE_H_
#define BATON_NN_INTERNAL_SHARE_H_

#include <cstdint>

#include "baton/module/internal/tensor_split.h"

namespace baton::nn::internal {

// Divides `total` items into consecutive runs for `peers`, and returns the run of `peer`. The
// earlier peers take the remainder.
inline module::internal::TensorSlice::Range EvenRun(int64_t total, int peers, int peer) {
  const int64_t least = total / peers;
  const int64_t extra = total % peers;
  return peer < extra ? module::internal::TensorSlice::Range{peer * (least + 1), least + 1}
                      : module::internal::TensorSlice::Range{peer * least + extra, least};
}

struct Share {
  module::internal::TensorPeers peers;
  // The first of this peer's tokens, query heads or input features, and their count on all peers.
  int64_t first = 0;
  int64_t total = 0;
  // For a `Linear`: true if its input is split (row-parallel), false if its output is
  // (column-parallel).
  bool splits_input = false;
};

}  // namespace baton::nn::internal

#endif  // BATON_NN_INTERNAL_SHARE_H_
