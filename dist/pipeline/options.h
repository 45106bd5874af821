// The options of a `Pipeline` and of its steps, and the result of a step.
//
//   ABSL_ASSIGN_OR_RETURN(auto pipeline, dist::Pipeline::Create(mesh, layers, loss, {.seed = 7}));
//   ABSL_ASSIGN_OR_RETURN(dist::StepResult result, pipeline->Step(8, load, {.clip = 1}));
//   std::cout << result.loss << " " << result.grad_norm;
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

// Makes the schedule for a number of pipeline ranks and of microbatches. It must place the stages
// on the same ranks for every number of microbatches. `Pipeline::Create` asks it for `2 * ranks` of
// them, and a step asks for one replica's share of its `count`.
using Scheduler = std::function<absl::StatusOr<partition::Schedule>(int ranks, int microbatches)>;

// Runs one layer in training, and returns `forward(values)`. It may add recomputation.
using LayerRunner = std::function<module::Values(
    int layer, const std::function<module::Values(module::Values)>& forward,
    module::Values values)>;

// What the replicas divide among them, by the rows of each parameter. With either kind of sharding,
// between steps the stack's parameters and gradients hold only this rank's rows, and so does an
// optimizer's state. Some parameters stay whole, such as biases and other short vectors.
enum class Sharding : uint8_t {
  kNone,
  kGradients,   // ZeRO-2: the whole parameters stay in memory.
  kParameters,  // ZeRO-3: a layer is whole only while it runs, or is the next to run.
};

struct PipelineOptions {
  // The layers of each stage. Default: split at the layer list's split marks, which must then give
  // the schedule's number of stages; or evenly, if there are no marks or only one stage.
  partition::Partition partition;
  // Makes the order in which each rank runs its passes. Default: 1F1B.
  Scheduler schedule;
  // The seed of the initial weights, and of each step that has no `StepOptions::seed`.
  uint64_t seed = 0;
  // Runs forward passes under autocast to this type. Default: none.
  std::optional<at::ScalarType> autocast;
  // Wraps each layer's forward pass in training. Default: a plain call.
  LayerRunner run_layer;
  // Has no effect with only one replica.
  Sharding sharding = Sharding::kNone;
};

struct StepOptions {
  // Random draws depend on this seed, the microbatch's index and the layer. Default: a seed derived
  // from the pipeline's seed and the number of steps that it has run.
  std::optional<uint64_t> seed;
  // Scales the gradients down so that their global norm is at most this. Default: 0, for no
  // clipping.
  double clip = 0;
  // If false, the gradients are left for the caller to multiply by `StepResult::scale`, which an
  // optimizer may do at no cost.
  bool apply_scale = true;
  // Returns a number to sum over all ranks into `StepResult::tally`, which spares the caller a
  // collective. Called as the step ends.
  std::function<double()> tally;
};

// The result of a step or an evaluation. It is the same on every rank.
struct StepResult {
  double loss = 0;       // The sum over the whole batch, divided by `weight`.
  double weight = 0;     // The sum of the losses' weights.
  double grad_norm = 0;  // The global norm of the mean loss's gradients, before clipping.
  double scale = 1;      // Multiplies the summed gradients: 1 / `weight`, times any clipping.
  // The sum of `StepOptions::tally` over all ranks.
  double tally = 0;
  // The means of the loss's metrics over the whole batch. A metric whose total weight is 0 is left
  // out.
  std::map<std::string, double> metrics = {};
  // After an evaluation, the loss's predictions, on the CPU, in the order of the microbatches.
  std::map<std::string, at::Tensor> predictions = {};
};

// Returns the microbatch with this index in the global batch. Its positional values enter the first
// layer, and its named values are available to every layer and the loss. Every rank of a replica
// loads that replica's microbatches, and must get the same values for an index. May throw.
using Microbatches = std::function<module::Values(int index)>;

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_OPTIONS_H_
