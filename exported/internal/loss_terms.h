// Makes a program's loss add up over microbatches to the whole batch's.
//
// If the loss is one mean with a count of its own, such as cross-entropy's, the program gives its
// sum and its count, and the trainer divides. Otherwise each part (see loss_parts.h) must have the
// whole batch's count before the backward pass. Counts come from the inputs alone, so a small graph
// computes them beforehand, and every microbatch is given them as a further input.
#ifndef BATON_EXPORTED_INTERNAL_LOSS_TERMS_H_
#define BATON_EXPORTED_INTERNAL_LOSS_TERMS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/exported/internal/model.h"

namespace baton::exported::internal {

// The name of that further input. Each sample's row is 1 and then each part's count, all divided by
// the number of samples in the batch.
inline constexpr char kCounts[] = "%counts";

struct WeighedLoss {
  // A model that outputs 1 and then each part's count. Empty if the loss needs no `kCounts`.
  std::optional<Model> counter;
  // False if the microbatches may only approximate the whole batch's loss.
  bool exact = true;
};

// Each of these replaces the model's outputs with the loss of its first output against the input
// `target`, which is added if the model lacks it. They throw unless that output has dimensions.
void AppendCrossEntropy(Model& model, const std::string& target);
void AppendSquaredError(Model& model, const std::string& target);

// Replaces the outputs, of which the first must be a scalar loss, with its sum and its weight. For
// one cross-entropy over a few classes, the count of right answers and of labels follow.
absl::StatusOr<WeighedLoss> WeighLoss(Model& model);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_LOSS_TERMS_H_
