// A rank's gradients, and their sums over the ranks that their placements name.
#ifndef BATON_DIST_PIPELINE_INTERNAL_GRADIENTS_H_
#define BATON_DIST_PIPELINE_INTERNAL_GRADIENTS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "baton/dist/data_parallel/internal/buckets.h"
#include "baton/dist/mesh.h"
#include "baton/dist/pipeline/internal/placements.h"
#include "baton/dist/pipeline/internal/sharded_layers.h"
#include "baton/module/internal/sums.h"
#include "baton/module/stack.h"

namespace baton::dist::internal {

class Gradients {
 public:
  // `placements` and `sharded`, which may be null, must outlive this.
  Gradients(const Mesh& mesh, const module::Stack& stack, const Placements& placements,
            const ShardedLayers* sharded);

  // Begins a step: clears the gradients, and takes in the parameters that have been unfrozen.
  void Begin();

  // Call `Arm` before the step's last pass that adds to the stage's gradients, and `Close` after
  // it, so that their sums start as early as they can. See buckets.h.
  void Arm(int stage);
  void Close(int stage);

  // Completes the sums over ranks, and adds this rank's share of the sum of squares to `squares`.
  absl::Status Finish(module::internal::Sum& squares);
  void Scale(double factor) const;

  const std::vector<module::GradientSink*>& sinks() const { return sinks_; }

 private:
  void Index();
  absl::Status SumPartial() const;

  Group peers_;
  const Placements& placements_;
  const ShardedLayers* sharded_layers_;
  module::NamedTensors sharded_;
  std::vector<at::Tensor> partial_;
  // The buckets of all untied parameters, and then those of each tied parameter.
  std::vector<std::unique_ptr<Buckets>> buckets_;
  std::map<int, std::vector<int>> untied_by_stage_;
  std::vector<module::GradientSink*> sinks_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_GRADIENTS_H_
