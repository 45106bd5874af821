// What the losses of a step or an evaluation add up to: on one rank, and then over all of them.
//
// Only ranks that ran the loss know its metrics' names. All ranks keep the same list of the names
// seen so far, so that one all-reduce carries every sum. It also counts the names that some rank
// found missing from the list, and only if there are any do the ranks exchange them.
#ifndef BATON_DIST_PIPELINE_INTERNAL_TOTALS_H_
#define BATON_DIST_PIPELINE_INTERNAL_TOTALS_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/mesh.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/dist/pipeline/options.h"
#include "baton/module/internal/sums.h"

namespace baton::dist::internal {

class Totals {
 public:
  // Tensor ranks all compute the same losses, so `counts_losses` is true on only one of them.
  Totals(bool keep_predictions, bool counts_losses)
      : keep_predictions_(keep_predictions), counts_losses_(counts_losses) {}

  // Adds one microbatch's loss. Does not wait for the device, unless predictions are kept.
  void Add(const Loss& loss);

  // This rank's share of the gradients' sum of squares.
  module::internal::Sum& squares() { return squares_; }

  // Sums the totals over all ranks. Every rank must call this, and each reads its device once.
  // `names` is the list described above, and `last_position` is the pipeline position at which the
  // loss ran. The result's `grad_norm` is for the gradients of the summed loss. `tally` may be
  // null.
  absl::StatusOr<StepResult> Reduce(const Mesh& mesh, int last_position,
                                    const std::function<double()>& tally,
                                    std::set<std::string>& names);

 private:
  absl::StatusOr<std::map<std::string, at::Tensor>> GatherPredictions(const Mesh& mesh,
                                                                      int last_position) const;

  bool keep_predictions_;
  bool counts_losses_;
  module::internal::WeightedSum loss_;
  module::internal::Sum squares_;
  std::map<std::string, module::internal::WeightedSum> metrics_;
  std::map<std::string, std::vector<at::Tensor>> predictions_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_TOTALS_H_
