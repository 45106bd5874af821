#include "baton/nn/embedding.h"

#include "baton/kernels/embedding.h"
#include "baton/nn/internal/initialization.h"

namespace baton::nn {

Embedding::Embedding(int64_t rows, int64_t width, const EmbeddingOptions& options)
    : padding_index_(options.padding_index.value_or(-1)),
      weight_(
          register_parameter("weight", internal::NormalMatrix(rows, width, options.deviation))) {
  if (!options.padding_index) return;
  TORCH_CHECK(padding_index_ >= 0 && padding_index_ < rows, "the padding index ", padding_index_,
              " is not among ", rows, " rows");
  weight_.detach()[padding_index_].zero_();
}

at::Tensor Embedding::forward(const at::Tensor& indices) const {
  return kernels::internal::PaddedEmbedding(weight_, indices, padding_index_);
}

}  // namespace baton::nn
