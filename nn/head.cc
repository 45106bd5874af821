#include "baton/nn/head.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <utility>
#include <vector>

#include "baton/kernels/cross_entropy.h"
#include "baton/kernels/peer_sums.h"
#include "baton/kernels/projection.h"
#include "baton/nn/internal/initialization.h"
#include "baton/nn/internal/share.h"
#include "baton/nn/internal/trace.h"

namespace baton::nn {

Head::Head(int64_t width, int64_t vocabulary, std::shared_ptr<Norm> norm,
           const HeadOptions& options)
    : norm_(register_module(options.norm_name, std::move(norm))),
      weight_(register_parameter("weight",
                                 internal::NormalMatrix(vocabulary, width, options.deviation))) {}

at::Tensor Head::forward(const at::Tensor& x, const at::Tensor& target) const {
  const bool predicts = target.numel() == 0;
  at::Tensor normalized = norm_->forward(predicts ? x.select(1, -1) : x);
  if (internal::Trace* trace = internal::Trace::Current()) {
    return predicts ? trace->Record({this}, normalized, {x.size(0)}, weight_.size(0))
                    : trace->Record({this}, normalized, {}, 1).squeeze();
  }
  if (share_) normalized = kernels::internal::ShareWithPeers(normalized, share_->peers);
  if (predicts) {
    const at::Tensor logits = kernels::internal::Project(normalized, {{.weight = weight_}});
    return share_ ? GatherLogits(logits) : logits;
  }
  if (!share_) return kernels::LinearCrossEntropy(normalized, weight_, target, {.mean = false});
  return kernels::internal::SlicedCrossEntropy(normalized, weight_, target,
                                               {&share_->peers, share_->first, share_->total});
}

at::Tensor Head::GatherLogits(const at::Tensor& own) const {
  const module::internal::TensorPeers& peers = share_->peers;
  const int64_t widest = internal::EvenRun(share_->total, peers.size, 0).size;
  const at::Tensor all = at::empty({peers.size, own.size(0), widest}, own.options());
  peers.gather(all, at::constant_pad_nd(own.detach(), {0, widest - own.size(1)}).contiguous());
  std::vector<at::Tensor> parts;
  parts.reserve(peers.size);
  for (int peer = 0; peer < peers.size; ++peer) {
    const int64_t tokens = internal::EvenRun(share_->total, peers.size, peer).size;
    // The gradient of the whole logits is the same on all peers, and each takes its own part.
    parts.push_back(peer == peers.rank ? own : all[peer].narrow(1, 0, tokens));
  }
  return at::cat(parts, 1);
}

}  // namespace baton::nn
