// What a pipeline and its steps take and give.
#ifndef BATON_DIST_PIPELINE_OPTIONS_H_
#define BATON_DIST_PIPELINE_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/module/values.h"
#include "baton/partition/partition.h"
#include "baton/partition/schedule.h"

namespace baton::dist {

// Makes a schedule. Its stages must be placed alike for every count of microbatches.
using Scheduler = std::function<absl::StatusOr<partition::Schedule>(int ranks, int microbatches)>;

// Runs one layer in training: `forward(values)`, perhaps with recomputation.
using LayerRunner = std::function<module::Values(
    int layer, const std::function<module::Values(module::Values)>& forward,
    module::Values values)>;

// What the replicas divide among them, by the rows of each parameter. With either kind, the stack's
// parameters and gradients are this rank's rows between steps, so an optimizer's state is too.
enum class Sharding : uint8_t {
  kNone,
  kGradients,   // ZeRO-2: the memory of the whole parameters stays.
  kParameters,  // ZeRO-3: a layer is whole only while it runs, or is the next to.
};

struct PipelineOptions {
  // The layers of each stage. Default: at the list's split marks, or else evenly.
  partition::Partition partition;
  // Default: 1F1B.
  Scheduler schedule;
  // For the initial weights.
  uint64_t seed = 0;
  // Runs forward passes under autocast to this type. Default: none.
  std::optional<at::ScalarType> autocast;
  // Default: a plain call.
  LayerRunner run_layer;
  Sharding sharding = Sharding::kNone;
};

struct StepOptions {
  // Random draws depend on this, the microbatch's index and the layer. Default: one that is derived
  // from the pipeline's seed and the number of steps that it has run.
  std::optional<uint64_t> seed;
  // Scales the gradients down to this global norm. Default: 0, for no clipping.
  double clip = 0;
  // If false, the gradients are left for the caller to multiply by `StepResult::scale`, which an
  // optimizer may do at no cost.
  bool apply_scale = true;
  // A number to sum over all ranks, which saves a collective of its own. Called as the step ends.
  std::function<double()> tally;
};

// The same on every rank.
struct StepResult {
  double loss = 0;       // The sum over the whole batch, divided by `weight`.
  double weight = 0;     // The sum of the losses' weights.
  double grad_norm = 0;  // Before clipping.
  double scale = 1;      // What the gradients of the summed loss are multiplied by.
  double tally = 0;
  // The means of the loss's metrics over the whole batch. One of no weight is left out.
  std::map<std::string, double> metrics = {};
  // Of an evaluation: the loss's predictions, on the CPU, in the order of the microbatches.
  std::map<std::string, at::Tensor> predictions = {};
};

// Gives the microbatch with this index in the global batch. Its positional values enter the first
// layer, and its named values are there for every layer and the loss. May throw.
using Microbatches = std::function<module::Values(int index)>;

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_OPTIONS_H_
