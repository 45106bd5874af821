// Tensor parallelism for any layer list that is made of `nn` modules, without its own code knowing.
//
//   ABSL_ASSIGN_OR_RETURN(const TensorPlan plan, PlanTensorSplit(layers, example));
//   layers.SetTensorSplit(plan.split);
//
// These are split over the peers, and all else stays whole on each:
//
//   Linear → Attention → Linear   by key/value heads, each with its group of query heads
//   Linear → Linear               by hidden features
//   Embedding, Head               by tokens of the vocabulary
//
// An arrow means that the output goes straight to the next module, and nowhere else. The first
// `Linear` may be several, by `Linear::Together`. A model must take the same path on every pass.
#ifndef BATON_NN_INTERNAL_TENSOR_PARALLEL_H_
#define BATON_NN_INTERNAL_TENSOR_PARALLEL_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "baton/module/internal/tensor_split.h"
#include "baton/module/layers.h"
#include "baton/module/values.h"

namespace baton::nn::internal {

struct TensorPlan {
  // How to split the layers. Its `most` is 1 if nothing can be split. It stays valid after LoRA is
  // added to the layers.
  module::internal::TensorSplit split;
  // The number of elements in the matrices that are split. A tied matrix counts once.
  int64_t split_weights = 0;
  // Whether attention that is split has dropout, which only a CPU can draw as one process does.
  bool attention_dropout = false;
};

// Finds what can be split, by tracing `example`, which may be a single token, through the layers.
// No weight of an `nn` module gets any memory. Fails as `Stack::Create` does, or with Internal if
// the forward pass throws.
absl::StatusOr<TensorPlan> PlanTensorSplit(const module::Layers& layers, module::Values example);

}  // namespace baton::nn::internal

#endif  // BATON_NN_INTERNAL_TENSOR_PARALLEL_H_
