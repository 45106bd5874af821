// Trains a model that is spread over a mesh of ranks, by running a pipeline schedule.
//
//   ABSL_ASSIGN_OR_RETURN(auto pipeline, dist::Pipeline::Create(mesh, layers, loss));
//   torch::optim::AdamW optimizer(pipeline->stack().parameters().values());
//   ABSL_ASSIGN_OR_RETURN(auto result, pipeline->Step(8, load_microbatch, {.clip = 1}));
//   optimizer.step();
//
// Every rank of the mesh must make the same calls. `Step`, `Evaluate` and `Predict` can fail as any
// collective does (see group.h), and return an exception from a layer, the loss or the loader as
// Internal. Only the rank that threw returns that error, and the others wait until it is passed to
// `World::Finish`. After any error a pipeline cannot be used again: those three keep returning the
// error.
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

// One rank's part of the model. Only Baton derives from this class, so it may gain methods.
class Pipeline {
 public:
  // Builds this rank's layers on the world's device. Every rank must call this. The pipeline keeps
  // copies of `mesh` and `layers`.
  //
  // Returns InvalidArgument if `loss` is null, the schedule is for another number of ranks, or the
  // partition does not match the layers and the schedule's stages. Returns FailedPrecondition if
  // the ranks disagree on the model or the layout. Errors from validating the layers and the
  // schedule, and from building the layers, are passed on.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(const Mesh& mesh,
                                                          const module::Layers& layers,
                                                          LossFunction loss,
                                                          PipelineOptions options = {});
  virtual ~Pipeline() = default;

  // Runs forward and backward on `count` microbatches, which the replicas share as evenly as they
  // can, and replaces the gradients with those of the mean loss. It does not update the parameters.
  // If the total weight is 0, so are the loss and the gradients. Afterwards every replica has the
  // first replica's buffers. Parameters may be frozen or unfrozen between steps, on every rank that
  // holds them.
  //
  // Returns InvalidArgument if `count` is below 1, the schedule for it places the stages
  // differently, or `Loss::weight_tensor` makes the total weight negative. (A negative
  // `Loss::weight` is Internal.) Returns FailedPrecondition if the ranks disagree on which
  // parameters are frozen or on the `count` of their first call, or if the first step replaces a
  // parameter or a buffer.
  virtual absl::StatusOr<StepResult> Step(int count, const Microbatches& load,
                                          const StepOptions& options) = 0;
  absl::StatusOr<StepResult> Step(int count, const Microbatches& load) {
    return Step(count, load, {});
  }

  // Runs `count` microbatches forward in evaluation mode, without gradients, and returns the loss,
  // weight, metrics and predictions. `count` is shared and checked as in `Step`. After this or
  // `Predict`, the modules stay in evaluation mode until the next `Step`.
  virtual absl::StatusOr<StepResult> Evaluate(int count, const Microbatches& load) = 0;

  // Runs `inputs` forward in evaluation mode, and returns the last layer's outputs on every rank of
  // this replica, all of which must pass the same `inputs`. Replicas need not call this together,
  // unless there is `sharding`.
  virtual absl::StatusOr<module::Values> Predict(const module::Values& inputs) = 0;

  // This rank's layers. With tensor ranks or `sharding`, a parameter may be a part of the whole.
  virtual const module::Stack& stack() const = 0;

  // Returns the ranks that hold a copy of this rank's parameter or buffer `name`: its replicas, and
  // for a tied parameter the replicas of every stage that uses it. Other tensor ranks are not among
  // them, nor are replicas that hold other rows.
  virtual const Group& HoldersOf(const std::string& name) const = 0;

  // The layers of each stage.
  virtual const partition::Partition& partition() const = 0;
  // For each stage, its position in the mesh's pipeline.
  virtual const std::vector<int>& stage_ranks() const = 0;

  // For Baton's job, and no part of the API. Throws unless the pipeline came from `Create`.
  virtual const internal::Placements& placements() const;
};

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_PIPELINE_H_
