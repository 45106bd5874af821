// LayerNorm and RMSNorm over the last dimension, on Baton's kernels.
//
//   auto norm = register_module("input_layernorm", std::make_shared<nn::RmsNorm>(576, 1e-5));
//   at::Tensor y = norm->forward(x);
#ifndef BATON_NN_NORM_H_
#define BATON_NN_NORM_H_

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>

namespace baton::nn {

// Any module that normalizes each token by itself.
class Norm : public torch::nn::Module {
 public:
  virtual at::Tensor forward(const at::Tensor& x) const = 0;

  // Starts a branch of a residual stream. Replaces `stream` with `stream + previous`, and returns
  // the norm of that sum. `previous` is the output of the branch before, or undefined if there is
  // none. Pass the result to a `Linear`, since under autocast it may already be in the autocast
  // type. Do not change the new `stream` in place.
  virtual at::Tensor Branch(at::Tensor& stream, const at::Tensor& previous) const;
};

// (x - mean(x)) / sqrt(variance(x) + epsilon), times its parameter "weight", plus its "bias".
class LayerNorm : public Norm {
 public:
  LayerNorm(int64_t width, double epsilon);

  at::Tensor forward(const at::Tensor& x) const override;
  at::Tensor Branch(at::Tensor& stream, const at::Tensor& previous) const override;

 private:
  double epsilon_;
  at::Tensor weight_, bias_;
};

// x / sqrt(mean(x²) + epsilon), times its parameter "weight".
class RmsNorm : public Norm {
 public:
  RmsNorm(int64_t width, double epsilon);

  at::Tensor forward(const at::Tensor& x) const override;
  at::Tensor Branch(at::Tensor& stream, const at::Tensor& previous) const override;

 private:
  double epsilon_;
  at::Tensor weight_;
};

}  // namespace baton::nn

#endif  // BATON_NN_NORM_H_
