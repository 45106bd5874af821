#include "baton/dist/pipeline/internal/totals.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "baton/dist/pipeline/internal/mailbox.h"

namespace baton::dist::internal {
namespace {

using module::internal::Sum;

// The all-reduced numbers. Each known metric's sum and weight follow them.
enum Slot : size_t { kLoss, kWeight, kSquares, kTally, kNewNames, kPredictions, kMetrics };

void AddWeight(const Loss& loss, Sum& sum) {
  if (loss.weight_tensor.defined()) {
    sum.Add(loss.weight_tensor);
  } else {
    sum.Add(loss.weight);
  }
}

absl::Status AllReduce(const Group& group, std::vector<double>& numbers) {
  return group.AllReduce(at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kDouble));
}

at::Tensor Join(const std::string& name, const std::vector<at::Tensor>& parts) {
  for (const at::Tensor& part : parts) {
    TORCH_CHECK(part.sizes().slice(1) == parts[0].sizes().slice(1), "the predictions '", name,
                "' may differ only in their first dimension, but have the shapes ",
                parts[0].sizes(), " and ", part.sizes(), "; flatten or pad them");
  }
  return at::cat(parts);
}

}  // namespace

void Totals::Add(const Loss& loss) {
  if (!counts_losses_) return;
  loss_.total.Add(loss.sum);
  AddWeight(loss, loss_.weight);
  for (const auto& [name, metric] : loss.metrics) {
    auto& [total, weight] = metrics_[name];
    total.Add(metric.sum);
    if (metric.weight.defined()) {
      weight.Add(metric.weight);
    } else {
      AddWeight(loss, weight);
    }
  }
  if (!keep_predictions_) return;
  for (const auto& [name, rows] : loss.predictions) {
    predictions_[name].push_back(rows.detach().to(at::kCPU, false, /*copy=*/true));
  }
}

absl::StatusOr<StepResult> Totals::Reduce(const Mesh& mesh, int last_position,
                                          const std::function<double()>& tally,
                                          std::set<std::string>& names) {
  const Group& world = mesh.world().group();
  std::vector<Sum*> sums = {&loss_.total, &loss_.weight, &squares_};
  std::string new_names;
  for (auto& [name, metric] : metrics_) {
    sums.insert(sums.end(), {&metric.total, &metric.weight});
    if (!names.contains(name)) absl::StrAppend(&new_names, name, "\n");
  }
  Sum::Fetch(sums);

  std::vector<double> numbers;
  const auto sum_over_ranks = [&, own_tally = tally ? tally() : 0] {
    numbers = {loss_.total.Read(),
               loss_.weight.Read(),
               squares_.Read(),
               own_tally,
               static_cast<double>(new_names.size()),
               static_cast<double>(predictions_.size())};
    for (const std::string& name : names) {
      numbers.insert(numbers.end(), {metrics_[name].total.Read(), metrics_[name].weight.Read()});
    }
    return AllReduce(world, numbers);
  };
  ABSL_RETURN_IF_ERROR(sum_over_ranks());
  if (numbers[kNewNames] > 0) {
    ABSL_ASSIGN_OR_RETURN(const auto lists, world.AllGatherBytes(new_names));
    for (const std::string& list : lists) {
      for (const auto name : absl::StrSplit(list, '\n', absl::SkipEmpty())) names.emplace(name);
    }
    ABSL_RETURN_IF_ERROR(sum_over_ranks());
  }

  if (!(numbers[kWeight] >= 0)) {
    return absl::InvalidArgumentError(absl::StrCat("the loss's weight is ", numbers[kWeight]));
  }
  StepResult result{.loss = numbers[kWeight] > 0 ? numbers[kLoss] / numbers[kWeight] : 0,
                    .weight = numbers[kWeight],
                    .grad_norm = std::sqrt(numbers[kSquares]),
                    .tally = numbers[kTally]};
  size_t slot = kMetrics;
  for (const std::string& name : names) {
    if (numbers[slot + 1] != 0) result.metrics[name] = numbers[slot] / numbers[slot + 1];
    slot += 2;
  }
  if (numbers[kPredictions] > 0) {
    ABSL_ASSIGN_OR_RETURN(result.predictions, GatherPredictions(mesh, last_position));
  }
  return result;
}

// Replicas take consecutive microbatches, so their order is that of the samples.
absl::StatusOr<std::map<std::string, at::Tensor>> Totals::GatherPredictions(
    const Mesh& mesh, int last_position) const {
  module::Values own;
  for (const auto& [name, parts] : predictions_) own.named[name] = Join(name, parts);
  std::map<std::string, std::vector<at::Tensor>> all;
  for (int replica = 0; replica < mesh.data().size(); ++replica) {
    const int root = mesh.WorldRank(last_position, replica) - mesh.tensor().rank();
    ABSL_ASSIGN_OR_RETURN(const module::Values theirs,
                          BroadcastValues(mesh.world().group(), own, root, at::kCPU));
    for (const auto& [name, rows] : theirs.named) all[name].push_back(rows);
  }
  std::map<std::string, at::Tensor> joined;
  for (const auto& [name, parts] : all) joined[name] = Join(name, parts);
  return joined;
}

}  // namespace baton::dist::internal
