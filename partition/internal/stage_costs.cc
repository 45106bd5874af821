#include "baton/partition/internal/stage_costs.h"

#include <cmath>
#include <cstddef>
#include <iterator>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "baton/partition/internal/graph.h"

namespace baton::partition::internal {

absl::Status CheckCosts(absl::Span<const StageCost> costs, int microbatches) {
  double time = 0;
  double bytes = 0;
  for (size_t stage = 0; stage < costs.size(); ++stage) {
    const StageCost& cost = costs[stage];
    for (const double value :
         {cost.forward, cost.input, cost.weight, cost.split_overhead, cost.transfer}) {
      if (!std::isfinite(value) || value < 0) {
        return absl::InvalidArgumentError(absl::StrCat("stage ", stage, " has the time ", value,
                                                       ": times must be finite and not negative"));
      }
      time += 2 * value * microbatches;
    }
    if (cost.state_bytes < 0 || cost.freed_by_input_bytes < 0 ||
        cost.activation_bytes < cost.freed_by_input_bytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("stage ", stage, " has a negative size, or frees more bytes than it holds"));
    }
    bytes += static_cast<double>(cost.activation_bytes) * microbatches +
             static_cast<double>(cost.state_bytes);
  }
  if (time > 1e300 || bytes > 0x1p62) {
    return absl::InvalidArgumentError(
        "the sum of the stages' times or sizes overflows: scale them down");
  }
  return absl::OkStatus();
}

Times::Times(absl::Span<const StageCost> costs)
    : durations(4 * costs.size()), transfers(costs.size() + 1) {
  for (int stage = 0; stage < std::ssize(costs); ++stage) {
    const StageCost& cost = costs[stage];
    durations[Slot(stage, Pass::kForward)] = cost.forward;
    durations[Slot(stage, Pass::kBackward)] = cost.input + cost.weight;
    durations[Slot(stage, Pass::kInput)] = cost.input + cost.split_overhead;
    durations[Slot(stage, Pass::kWeight)] = cost.weight;
    transfers[stage + 1] = cost.transfer;
  }
}

}  // namespace baton::partition::internal
