#include "baton/nn/embedding.h"

#include "baton/kernels/embedding.h"
#include "baton/kernels/peer_sums.h"
#include "baton/module/internal/host_copy.h"
#include "baton/nn/internal/initialization.h"
#include "baton/nn/internal/share.h"
#include "baton/nn/internal/trace.h"

namespace baton::nn {

Embedding::Embedding(int64_t rows, int64_t width, const EmbeddingOptions& options)
    : padding_index_(options.padding_index.value_or(-1)),
      weight_(register_parameter(options.weight_name,
                                 internal::NormalMatrix(rows, width, options.deviation))) {
  if (!options.padding_index) return;
  TORCH_CHECK(padding_index_ >= 0 && padding_index_ < rows, "the padding index ", padding_index_,
              " is not among ", rows, " rows");
  weight_.detach()[padding_index_].zero_();
}

at::Tensor Embedding::forward(const at::Tensor& indices) const {
  if (internal::Trace* trace = internal::Trace::Current()) {
    return trace->Record({this}, indices, indices.sizes(), weight_.size(1));
  }
  if (share_) return LookUpAmongPeers(indices);
  return kernels::internal::PaddedEmbedding(weight_, indices, padding_index_);
}

// Each peer gives zeros for the rows that it lacks, so the sum has each row once.
at::Tensor Embedding::LookUpAmongPeers(const at::Tensor& indices) const {
  const at::Tensor on_host = module::internal::HostCopy(indices);
  TORCH_CHECK_INDEX(on_host.ge(0).logical_and(on_host.lt(share_->total)).all().item<bool>(),
                    "an index is out of range for an embedding of ", share_->total, " rows");
  const at::Tensor offsets = indices.sub(share_->first);
  const at::Tensor rows = offsets.clamp(0, weight_.size(0) - 1);
  const int64_t padding = padding_index_ - share_->first;
  const at::Tensor own = kernels::internal::PaddedEmbedding(
      weight_, rows, padding >= 0 && padding < weight_.size(0) ? padding : -1);
  return kernels::internal::SumOverPeers(own.masked_fill(rows.ne(offsets).unsqueeze(-1), 0),
                                         share_->peers);
}

}  // namespace baton::nn
