// Runs one rank's actions of a schedule, once.
#ifndef BATON_DIST_PIPELINE_INTERNAL_EXECUTOR_H_
#define BATON_DIST_PIPELINE_INTERNAL_EXECUTOR_H_

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "baton/dist/pipeline/internal/gradients.h"
#include "baton/dist/pipeline/internal/mailbox.h"
#include "baton/dist/pipeline/internal/sharded_layers.h"
#include "baton/dist/pipeline/internal/stage_graph.h"
#include "baton/dist/pipeline/internal/totals.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/dist/pipeline/options.h"

namespace baton::dist::internal {

class Executor {
 public:
  struct Task {
    const module::Stack& stack;
    const PipelineOptions& options;
    const partition::Schedule& schedule;
    int rank;
    Mailbox& mailbox;
    const Microbatches& load;
    int first_microbatch;  // The global index of the schedule's microbatch 0.
    uint64_t seed;
    const LossFunction* loss;  // Null to keep the outputs instead.
    Totals* totals;            // Accumulates each microbatch's loss.
    Gradients* gradients;      // Null for forward passes alone.
    ShardedLayers* sharded;    // Null without sharding.
    // How many of the schedule's microbatches this replica has. Only other replicas have the later
    // ones, for which this rank just joins the collectives of `sharded`.
    int own_microbatches = std::numeric_limits<int>::max();
  };

  explicit Executor(const Task& task) : task_(task) {}

  absl::Status Run();

  // The last layer's outputs, on the rank of the last stage, if the task has no `loss`.
  const module::Values& outputs() const { return outputs_; }

 private:
  void ExpectMessages();
  absl::Status Act(const partition::Action& action);
  absl::Status Forward(int stage, int microbatch);
  absl::Status Backward(const partition::Action& action);
  void WatchLayers(int stage, int microbatch);
  module::Values Microbatch(int stage, int microbatch);

  bool IsOwn(int microbatch) const { return microbatch < task_.own_microbatches; }
  int RankOf(int stage) const { return task_.schedule.stage_ranks[stage]; }
  bool IsLast(int stage) const { return stage + 1 == task_.schedule.stages(); }

  const Task task_;
  std::map<int, module::Values> microbatches_;  // Loaded, and still needed by a stage on this rank.
  std::map<int, int> weight_passes_;            // How many B or W passes each stage has run.
  std::map<std::pair<int, int>, StageGraph> graphs_;
  // With sharding: for each layer of a graph, the sequence number of its first autograd node.
  std::map<std::pair<int, int>, std::vector<uint64_t>> first_nodes_;
  std::map<int, StageGraph::Tensors> loss_gradients_;
  module::Values outputs_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_EXECUTOR_H_
