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

// A drop-in replacement for its base class. It has the same constructors, options and state, so
// either loads what the other saved.
class AdamW : public torch::optim::AdamW {
 public:
  using torch::optim::AdamW::AdamW;

  // Updates the parameters that have a gradient, and returns the loss of `closure`, if there is
  // one. Parameters that the fused kernels cannot serve, such as one whose gradient has other
  // strides, take the base class's path.
  at::Tensor step(LossClosure closure = nullptr) override;

  // Makes the next `step`, and only that one, multiply the gradients by `factor` as it reads them.
  // That step may leave the gradients scaled. The factors of several calls multiply.
  void ScaleNextGradients(double factor) { gradient_factor_ *= factor; }

 private:
  double gradient_factor_ = 1;
};

}  // namespace baton::kernels

#endif  // BATON_KERNELS_ADAMW_H_
