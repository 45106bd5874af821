// Makes a program's loss add up over microbatches to the whole batch's.
//
// A loss is taken apart, through sums and constant factors, into terms. A plain mean over the
// samples needs only to be weighed by their count. Other terms are a sum over some count: of the
// labels that are not ignored, of a mask's ones, or of nothing. If the loss is one such term, the
// program gives its sum and its count, and the trainer divides. Otherwise each term must be divided
// by its own count before the backward pass. Counts come from the inputs alone, so a small graph
// computes them beforehand, on the whole batch, and every microbatch is given them as a further
// input.
#ifndef BATON_EXPORTED_INTERNAL_LOSS_TERMS_H_
#define BATON_EXPORTED_INTERNAL_LOSS_TERMS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/exported/internal/model.h"

namespace baton::exported::internal {

// The name of that further input: [samples, terms], with each term's count over the batch's samples
// in every row.
inline constexpr char kCounts[] = "%counts";

struct WeighedLoss {
  // Gives one count for each term. None if the loss needs no `kCounts`.
  std::optional<Model> counter;
  // False if a term's count depends on the weights, so that microbatches only come near the batch.
  bool exact = true;
};

// Make the model's first output the loss of that output against a new input, `target`.
void AppendCrossEntropy(Model& model, const std::string& target);
void AppendSquaredError(Model& model, const std::string& target);

// Replaces the outputs, of which the first must be a scalar loss, with its sum and its weight. For
// one cross-entropy over a few classes, the count of right answers and of labels follow.
absl::StatusOr<WeighedLoss> WeighLoss(Model& model);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_LOSS_TERMS_H_
