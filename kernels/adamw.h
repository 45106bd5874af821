// torch::optim::AdamW in one pass over memory, with gradient clipping folded in.
//
//   kernels::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(3e-4));
//   loss.backward();
//   if (norm > limit) optimizer.ScaleNextGradients(limit / norm);
//   optimizer.step();
#ifndef BATON_KERNELS_ADAMW_H_
#define BATON_KERNELS_ADAMW_H_

#include "ATen/core/Tensor.h"
#include "torch/optim/adamw.h"

namespace baton::kernels {

// Has its base class's constructors, options and state, so either loads what the other saved.
class AdamW : public torch::optim::AdamW {
 public:
  using torch::optim::AdamW::AdamW;

  // Skips parameters without a gradient. Those that LibTorch's fused kernel cannot serve, such as
  // one whose gradient has other strides, take the base class's path.
  at::Tensor step(LossClosure closure = nullptr) override;

  // Makes the next `step`, and only that one, multiply the gradients by `factor` as it reads them.
  // That step may leave the products in the gradients. Several calls before it multiply.
  void ScaleNextGradients(double factor) { gradient_factor_ *= factor; }

 private:
  double gradient_factor_ = 1;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_ADAMW_H_
