// Decides when a rank gathers its sharded parameters and reduce-scatters their gradients (ZeRO-2
// and ZeRO-3).
//
// Each replica keeps only its own rows of a parameter and of its gradient. Before a layer runs, the
// replicas all-gather its whole parameters. After its backward pass they reduce-scatter the whole
// gradients, and each adds up its own rows. ZeRO-3 frees the whole parameters after each use, and
// ZeRO-2 keeps them and gathers once in a run. sharded_parameter.h does this for one parameter.
//
// All replicas must start the same collectives in the same order, whatever their graphs are and
// however many microbatches they have. So the order comes from the schedule alone, as a list of
// visits: a forward action visits its stage's layers first to last, and a backward action last to
// first. Arriving at a visit starts the gather for the next visit. Leaving a backward visit starts
// the reduction of its gradients, once the previous reduction has ended. So two layers are whole at
// a time.
//
// A pass only reports, by `Reach`, which layer it has come to, and any visits that it skipped are
// made then. In backward, a hook on each autograd node makes that call. On one thread autograd runs
// nodes in the reverse of the order in which they were made, so it finishes a layer before it
// begins the layer before.
#ifndef BATON_DIST_PIPELINE_INTERNAL_SHARDED_LAYERS_H_
#define BATON_DIST_PIPELINE_INTERNAL_SHARDED_LAYERS_H_

#include <torch/csrc/autograd/function.h>

#include <deque>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "baton/dist/pipeline/internal/placements.h"
#include "baton/dist/pipeline/internal/sharded_parameter.h"
#include "baton/module/layers.h"
#include "baton/partition/partition.h"
#include "baton/partition/schedule.h"

namespace baton::dist::internal {

class ShardedLayers {
 public:
  // Nothing else may use `replicas`. For `stay_whole`, see `ShardedParameter`.
  ShardedLayers(Group replicas, bool stay_whole)
      : replicas_(std::move(replicas)), stay_whole_(stay_whole) {}

  // Shards the parameter `name`, as the callback `module::internal::Division::cut`. A parameter
  // that cannot be sharded is left as it is.
  void Cut(const module::Layers& layers, const std::string& name,
           const std::vector<at::Tensor>& handles);
  std::set<std::string> names() const;

  // Call these before and after a run of `actions`. An I action must also do the work of its W. In
  // training, `Begin` returns FailedPrecondition if a parameter is frozen on only some replicas.
  absl::Status Begin(const std::vector<partition::Action>& actions,
                     const partition::Partition& partition, bool training);
  absl::Status End();

  // Reports that the current action has come to `layer`, whose parameters are whole on return.
  // Returns FailedPrecondition if the action has already left that layer.
  absl::Status Reach(int layer);
  // Makes the rest of the current action's visits.
  absl::Status EndAction();

  // Replaces the values that are views of the parameters of `layer` by copies, which outlast it.
  void CopyViews(int layer, module::Values& values) const;
  // Makes `node`, which `layer` made, call `Reach` before it runs. Throws if it would give a
  // gradient to a sharded parameter of another layer.
  void Watch(torch::autograd::Node& node, int layer);

  // After a run that trained: sums tied gradients over their stages, and gives each parameter that
  // any rank used its rows of the gradient.
  absl::Status Publish(const Placements& placements) const;

 private:
  using Parameters = std::vector<ShardedParameter*>;

  struct Visit {
    int action;
    int layer;
    bool backward;
    Parameters to_reduce;  // The trained parameters that no later visit of this action needs.
  };

  absl::Status AgreeOnFreezing() const;
  void PlanAction(int action, partition::Range range, bool backward);
  absl::Status Arrive();
  absl::Status Leave();
  absl::Status FinishReductions();
  bool NeededAt(size_t visit, const ShardedParameter* parameter) const;

  Group replicas_;
  bool stay_whole_;
  std::deque<ShardedParameter> parameters_;
  std::map<int, Parameters> by_layer_;  // Only the layers that have any.
  std::unordered_map<const torch::autograd::Node*, const ShardedParameter*> by_accumulator_;

  std::vector<Visit> visits_;
  size_t next_ = 0;
  bool visiting_ = false;  // Whether the visit before `next_` is in progress.
  int action_ = 0;
  Parameters reducing_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_SHARDED_LAYERS_H_
