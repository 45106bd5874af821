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
  // Tensor ranks all compute the same losses, so only one of them counts those.
  Totals(bool keep_predictions, bool counts_losses)
      : keep_predictions_(keep_predictions), counts_losses_(counts_losses) {}

  // Takes one microbatch's loss. Waits for no device, unless it keeps predictions.
  void Add(const Loss& loss);

  // This rank's share of the gradients' sum of squares.
  module::internal::Sum& squares() { return squares_; }

  // Every rank calls this, and reads its device once. `names` is the list described above, and
  // `last_position` is where in the pipeline the loss ran. The result's norm is that of the summed
  // loss's gradients. `tally` may be null.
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
