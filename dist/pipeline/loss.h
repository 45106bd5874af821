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

// One microbatch's contribution to a metric. The metric is the total of the sums divided by the
// total of the weights.
struct MetricSum {
  // Uses the loss's weight.
  MetricSum(at::Tensor total) : sum(std::move(total)) {}  // NOLINT(google-explicit-constructor)
  // Uses a weight of its own, such as the count of positive labels for a recall.
  MetricSum(at::Tensor total, at::Tensor count) : sum(std::move(total)), weight(std::move(count)) {}
  MetricSum(at::Tensor total, double count)
      : MetricSum(std::move(total), at::scalar_tensor(count, at::kDouble)) {}

  // Each has one element, of any real type. An undefined `weight` stands for the loss's weight.
  at::Tensor sum;
  at::Tensor weight;
};

// The loss of one microbatch.
struct Loss {
  at::Tensor sum;     // The summed loss, with one element.
  double weight = 1;  // How many tokens or samples it sums over. Must not be negative.
  // Metrics by name. A name is one line, and not empty. Microbatches need not all have the same
  // metrics.
  std::map<std::string, MetricSum> metrics = {};
  // Dense tensors from which to compute metrics that are not means, such as F1. An evaluation
  // concatenates each along its first dimension, and training ignores them.
  std::map<std::string, at::Tensor> predictions = {};
  // If defined, replaces `weight` by a one-element count on the device, so that the host need not
  // wait for it.
  at::Tensor weight_tensor = {};
};

// Computes the loss from the last layer's outputs and the microbatch's named values. An auxiliary
// loss that layers wrote counts as a mean: it is multiplied by the weight, and added to the sum.
using LossFunction = std::function<Loss(const module::Values& outputs)>;

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_LOSS_H_
