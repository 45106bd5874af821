// A table of token vectors, whose backward touches only the rows that were read.
//
//   layers.Add("model.embed_tokens", [] { return std::make_shared<nn::Embedding>(49152, 576); });
#ifndef BATON_NN_EMBEDDING_H_
#define BATON_NN_EMBEDDING_H_

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace baton::nn {

namespace internal {
class Cutter;
class Planner;
struct Share;
}  // namespace internal

struct EmbeddingOptions {
  // A row that starts at 0 and gets no gradient from the lookup. Default: none.
  std::optional<int64_t> padding_index;
  // The standard deviation of the initial weights.
  double deviation = 0.02;
  // The parameter's name.
  std::string weight_name = "weight";
};

// A token embedding. Its one parameter has the shape [rows, width].
class Embedding : public torch::nn::Module {
 public:
  // Throws `c10::Error` if the padding index is not a row.
  Embedding(int64_t rows, int64_t width, const EmbeddingOptions& options = {});

  // Looks up integer `indices` of any shape, and returns [..., width]. Throws `c10::Error` if an
  // index is not a row. Under autocast the result is at least fp32.
  at::Tensor forward(const at::Tensor& indices) const;

 private:
  friend class internal::Cutter;
  friend class internal::Planner;

  at::Tensor LookUpAmongPeers(const at::Tensor& indices) const;

  int64_t padding_index_;  // -1 for none.
  at::Tensor weight_;
  std::shared_ptr<const internal::Share> share_;  // Null unless tensor parallelism split it.
};

}  // namespace baton::nn

#endif  // BATON_NN_EMBEDDING_H_
