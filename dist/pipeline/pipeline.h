// A model spread over a mesh of ranks, and trained by running a schedule's list of actions.
//
//   ABSL_ASSIGN_OR_RETURN(auto pipeline, dist::Pipeline::Create(mesh, layers, loss));
//   torch::optim::AdamW optimizer(pipeline->stack().parameters().values());
//   ABSL_ASSIGN_OR_RETURN(auto result, pipeline->Step(8, load_microbatch, {.clip = 1}));
//   optimizer.step();
//
// Every rank of the mesh makes the same calls. After an error a pipeline cannot be used again.
#ifndef BATON_DIST_PIPELINE_PIPELINE_H_
#define BATON_DIST_PIPELINE_PIPELINE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/mesh.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/dist/pipeline/options.h"
#include "baton/module/layers.h"
#include "baton/module/stack.h"
#include "baton/partition/partition.h"

namespace baton::dist {

namespace internal {
class Placements;
}  // namespace internal

// Only Baton derives from this, so it may gain methods.
class Pipeline {
 public:
  // Builds this rank's layers on the world's device. Fails if the ranks disagree on the model or
  // the layout.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(const Mesh& mesh,
                                                          const module::Layers& layers,
                                                          LossFunction loss,
                                                          PipelineOptions options = {});
  virtual ~Pipeline() = default;

  // Replaces the gradients with those of the mean loss over `count` microbatches, which the
  // replicas share as evenly as they can. Afterwards they all have the first replica's buffers.
  // Parameters may be frozen or unfrozen between steps, on every rank that holds them.
  virtual absl::StatusOr<StepResult> Step(int count, const Microbatches& load,
                                          const StepOptions& options) = 0;
  absl::StatusOr<StepResult> Step(int count, const Microbatches& load) {
    return Step(count, load, {});
  }

  // The loss, weight, metrics and predictions, in evaluation mode.
  virtual absl::StatusOr<StepResult> Evaluate(int count, const Microbatches& load) = 0;

  // The last layer's outputs, in evaluation mode, on every rank of this replica. Replicas need not
  // call this together, unless there is `sharding`.
  virtual absl::StatusOr<module::Values> Predict(const module::Values& inputs) = 0;

  // This rank's layers. With tensor ranks or `sharding`, a parameter may be a part of the whole.
  virtual const module::Stack& stack() const = 0;

  // The ranks that hold a copy of a parameter or buffer of this rank: its replicas, and for a tied
  // parameter those of every stage that uses it. Other tensor ranks are not among them, nor are
  // replicas that hold other rows.
  virtual const Group& HoldersOf(const std::string& name) const = 0;

  virtual const partition::Partition& partition() const = 0;
  // For each stage, its position in the mesh's pipeline.
  virtual const std::vector<int>& stage_ranks() const = 0;

  // For Baton's job, and no part of the API.
  virtual const internal::Placements& placements() const = 0;
};

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_PIPELINE_H_
