// A loss as a sum and a weight, so that microbatches of any size add up to the batch's mean.
//
//   dist::Loss CrossEntropy(const module::Values& out) {
//     const at::Tensor& target = out.named.at("target");
//     return {at::cross_entropy_loss(out.positional[0], target, {}, at::Reduction::Sum),
//             static_cast<double>(target.numel())};
//   }
#ifndef BATON_DIST_PIPELINE_LOSS_H_
#define BATON_DIST_PIPELINE_LOSS_H_

#include <ATen/core/Tensor.h>

#include <functional>

#include "baton/module/values.h"

namespace baton::dist {

struct Loss {
  at::Tensor sum;     // One element.
  double weight = 1;  // How many tokens or samples it sums over.
};

// Sees the last layer's outputs and the microbatch's named values. An auxiliary loss that layers
// wrote counts as a mean: it is multiplied by the weight, and added.
using LossFunction = std::function<Loss(const module::Values& outputs)>;

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_LOSS_H_
