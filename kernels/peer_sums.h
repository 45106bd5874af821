// The two collectives of tensor parallelism, as differentiable functions. They are Megatron's f and
// g, and enclose a region in which each peer computes with its own slice of the weights.
//
//   at::Tensor hidden = Project(ShareWithPeers(x, peers), {{.weight = own_rows}});
//   at::Tensor y = SumOverPeers(Project(hidden, {{.weight = own_columns}}), peers, bias);
//
// Every peer makes the same calls in the same order. Neither function has a second derivative.
#ifndef BATON_KERNELS_PEER_SUMS_H_
#define BATON_KERNELS_PEER_SUMS_H_

#include <ATen/core/Tensor.h>

#include "baton/module/internal/tensor_split.h"

namespace baton::kernels::internal {

using module::internal::TensorPeers;

// Returns x, which is the same on all peers. Backward sums its gradient over them.
at::Tensor ShareWithPeers(const at::Tensor& x, const TensorPeers& peers);

// The sum of the peers' x[..., width], plus bias[width] if that is defined. Backward needs no
// collective. Selective recomputation keeps the result, and so does not communicate again.
at::Tensor SumOverPeers(const at::Tensor& x, const TensorPeers& peers, const at::Tensor& bias = {});

// Names the peers for the operators that the calling thread runs while it lives, since the
// dispatcher cannot pass them as an argument.
class PeersScope {
 public:
  explicit PeersScope(const TensorPeers* peers);
  PeersScope(const PeersScope&) = delete;
  PeersScope& operator=(const PeersScope&) = delete;
  ~PeersScope();

  // Returns the innermost scope's peers. Throws if there are none.
  static const TensorPeers& Current();

 private:
  const TensorPeers* before_;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_PEER_SUMS_H_
