// A linear layer over Baton's kernels. It is the place where LoRA enters a model, so a model that
// is made of these needs no code for it.
//
//   auto gate = register_module("gate_proj", std::make_shared<nn::Linear>(576, 1536));
//   auto up = register_module("up_proj", std::make_shared<nn::Linear>(576, 1536));
//   auto down = register_module("down_proj", std::make_shared<nn::Linear>(1536, 576));
//   at::Tensor y = down->forward(nn::Linear::Together(x, {gate, up}), nn::Activation::kSwiGlu);
#ifndef BATON_NN_LINEAR_H_
#define BATON_NN_LINEAR_H_

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace baton::nn {

namespace internal {
class Cutter;
class Planner;
struct Share;
}  // namespace internal

struct LinearOptions {
  // Whether the layer has a bias.
  bool bias = false;
  // The standard deviation of the initial weights. The bias starts at 0.
  double deviation = 0.02;
};

// What a linear layer applies to its input first. Backward computes it again, which spares the
// memory of its result.
enum class Activation {
  kNone,
  kGelu,    // The tanh form.
  kSwiGlu,  // silu(first half) · second half, so the input is twice as wide.
};

struct LoraOptions {
  // The inner width of the adapter's two matrices.
  int64_t rank = 8;
  // Multiplies the adapter's output: alpha / rank, in PEFT's terms.
  double scale = 1;
  // The probability of dropout on the adapter's input, in training mode.
  double dropout = 0;
};

// Computes x weightᵀ + bias. Its parameters are "weight", of shape [out, in], and with
// `LinearOptions::bias` also "bias".
class Linear : public torch::nn::Module {
 public:
  Linear(int64_t in, int64_t out, const LinearOptions& options = {});

  // Applies `activation` and then the layer. Takes x[..., in], or x[..., 2 · in] for `kSwiGlu`, and
  // returns [..., out]. Throws `c10::Error` if the width does not match.
  at::Tensor forward(const at::Tensor& x, Activation activation = Activation::kNone) const;

  // Applies several layers to one input as one operation, and returns their outputs side by side in
  // the last dimension. Throws `c10::Error` if `layers` is empty.
  static at::Tensor Together(const at::Tensor& x,
                             const std::vector<std::shared_ptr<Linear>>& layers);

  // Adds scale · B(A(dropout(x))) to the output from now on. The parameter "lora_A" [rank, in] is
  // uniform within ±1/sqrt(in), and "lora_B" [out, rank] is zero. Does not freeze "weight" or
  // "bias". Throws `c10::Error` on a second call, if the rank is not positive, if the dropout is
  // outside [0, 1], or if tensor parallelism has already split the layer.
  void AddLora(const LoraOptions& options);

 private:
  friend class internal::Cutter;
  friend class internal::Planner;

  static at::Tensor Project(const at::Tensor& x, const std::vector<const Linear*>& layers,
                            Activation activation);
  // This peer's part of `Project`: no collectives, and no bias for a layer whose input is split.
  static at::Tensor ProjectLocally(const at::Tensor& x, const std::vector<const Linear*>& layers,
                                   Activation activation);
  at::Tensor DropForLora(const at::Tensor& input) const;
  bool SplitsInput() const;

  at::Tensor weight_, bias_, lora_a_, lora_b_;
  LoraOptions lora_;
  std::shared_ptr<const internal::Share> share_;  // Null unless tensor parallelism split it.
};

}  // namespace baton::nn

#endif  // BATON_NN_LINEAR_H_
