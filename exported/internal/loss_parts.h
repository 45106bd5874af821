// Finds the parts of a loss that a microbatch cannot compute by itself.
//
// The search runs backward from the loss through linear operators, and stops where the samples are
// reduced. A plain mean over the samples is right once microbatches are weighed by their sizes. The
// other reductions, and the factors that are computed from the batch, are the parts.
#ifndef BATON_EXPORTED_INTERNAL_LOSS_PARTS_H_
#define BATON_EXPORTED_INTERNAL_LOSS_PARTS_H_

#include <cstdint>
#include <vector>

#include "baton/exported/internal/model.h"

namespace baton::exported::internal {

struct LossPart {
  enum class Kind : uint8_t {
    kSum,           // A sum over the samples.
    kLabelMean,     // Cross-entropy's mean over the labels that are not ignored.
    kSelectedMean,  // A mean over what a mask selected.
    kFactor,        // A product or quotient with a number such as `mask.sum()`.
  };

  Kind kind;
  int node;
  int argument = 0;  // Which of the node's arguments is the factor.
  // Whether its count follows from the batch alone, with no weights and no random numbers.
  bool countable = true;
};

struct LossParts {
  std::vector<LossPart> parts;
  bool several = false;  // Whether the loss adds or joins several terms.
  bool linear = true;    // False if the search met an operator that it cannot see through.
};

// Finds the parts of the loss, which is the model's first output.
LossParts FindLossParts(const Model& model);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_LOSS_PARTS_H_
