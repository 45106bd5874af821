// A language model's last layer: a norm, the projection to the vocabulary, and the loss. In
// training the logits need never exist whole.
//
//   const auto make_head = [] {
//     return std::make_shared<nn::Head>(576, 49152, std::make_shared<nn::RmsNorm>(576, 1e-5));
//   };
//   layers.Add("head", make_head, {.reads = {"target"}});
//   layers.Tie("model.embed_tokens.weight", "head.weight");
#ifndef BATON_NN_HEAD_H_
#define BATON_NN_HEAD_H_

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <string>

#include "baton/nn/norm.h"

namespace baton::nn {

namespace internal {
class Cutter;
class Planner;
struct Share;
}  // namespace internal

struct HeadOptions {
  // The norm's name among the head's modules.
  std::string norm_name = "norm";
  // The standard deviation of the initial weights. Pass 0 for a tied head, to draw none.
  double deviation = 0.02;
};

// The head's parameters are "weight", of shape [vocabulary, width], and those of the norm.
class Head : public torch::nn::Module {
 public:
  // Registers `norm`, which must not be null, as a child.
  Head(int64_t width, int64_t vocabulary, std::shared_ptr<Norm> norm,
       const HeadOptions& options = {});

  // Takes x[rows, length, width] and int64 target[rows, length], and returns the summed
  // cross-entropy of the targets that are not -100. If `target` has no elements, returns the logits
  // for the token after each row instead, [rows, vocabulary]. Throws `c10::Error` if the shapes do
  // not match, or a target is neither a token nor -100.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& target) const;

 private:
  friend class internal::Cutter;
  friend class internal::Planner;

  at::Tensor GatherLogits(const at::Tensor& own) const;

  std::shared_ptr<Norm> norm_;
  at::Tensor weight_;
  std::shared_ptr<const internal::Share> share_;  // Null unless tensor parallelism split it.
};

}  // namespace baton::nn

#endif  // BATON_NN_HEAD_H_
