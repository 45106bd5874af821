// A loss as a sum and a weight, so that microbatches of any size add up to the batch's mean.
//
//   dist::Loss CrossEntropy(const module::Values& out) {
//     const at::Tensor& target = out.named.at("target");
//     return {.sum = at::cross_entropy_loss(out.positional[0], target, {}, at::Reduction::Sum),
//             .weight = static_cast<double>(target.numel()),
//             .metrics = {{"accuracy", out.positional[0].argmax(1).eq(target).sum()}}};
//   }
#ifndef BATON_DIST_PIPELINE_LOSS_H_
#define BATON_DIST_PIPELINE_LOSS_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/scalar_tensor.h>

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "baton/module/values.h"

namespace baton::dist {

// A metric's share from one microbatch. The metric is all the sums over all the weights.
struct MetricSum {
  // With the loss's weight.
  MetricSum(at::Tensor total) : sum(std::move(total)) {}  // NOLINT(google-explicit-constructor)
  // With a weight of its own, such as the count of positive labels for a recall.
  MetricSum(at::Tensor total, at::Tensor count) : sum(std::move(total)), weight(std::move(count)) {}
  MetricSum(at::Tensor total, double count)
      : MetricSum(std::move(total), at::scalar_tensor(count, at::kDouble)) {}

  // One element each, of any real type.
  at::Tensor sum;
  at::Tensor weight;
};

struct Loss {
  at::Tensor sum;     // One element.
  double weight = 1;  // How many tokens or samples it sums over.
  // By name. Microbatches need not all have the same ones.
  std::map<std::string, MetricSum> metrics = {};
  // For metrics that are no mean, such as F1. An evaluation gathers these along their first
  // dimension, and training ignores them.
  std::map<std::string, at::Tensor> predictions = {};
  // In place of `weight`, a count that is on the device, so that the host need not wait for it.
  at::Tensor weight_tensor = {};
};

// Sees the last layer's outputs and the microbatch's named values. An auxiliary loss that layers
// wrote counts as a mean: it is multiplied by the weight, and added.
using LossFunction = std::function<Loss(const module::Values& outputs)>;

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_LOSS_H_
