// A schedule as a dependency graph, which the validator, the simulator and the planner share.
//
// An action waits for two things at most: the previous action of its rank, and one result of a
// neighbouring stage (the previous stage's F, or the next stage's B or I). `Create` sorts the
// actions topologically: it advances each rank until it needs a result that does not exist yet, and
// wakes the rank when that is produced. If ranks are left waiting, the schedule deadlocks. The
// order does not depend on any times, so `Run` can time the schedule for any costs in one pass over
// the nodes, which lets the planner try many partitions.
#ifndef BATON_PARTITION_INTERNAL_GRAPH_H_
#define BATON_PARTITION_INTERNAL_GRAPH_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/partition/schedule.h"

namespace baton::partition::internal {

// The index of a stage's pass, in tables with an entry for each pass of each stage.
inline int Slot(int stage, Pass pass) { return 4 * stage + static_cast<int>(pass); }

class Graph {
 public:
  // One action of the schedule.
  struct Node {
    int rank;
    int slot;
    // The node whose result this one needs, counted from 1; 0 for none.
    int after;
    // The boundary between ranks that the result crosses, as the stage after it; 0 for none.
    int boundary;
  };

  // Returns InvalidArgument if the schedule cannot run, as `Validate` (validator.h) describes.
  static absl::StatusOr<Graph> Create(const Schedule& schedule);

  // Runs every action as early as it can, and returns the makespan. `durations` are by slot and
  // `transfers` by boundary. Sets `ends[i + 1]` to when node i ends.
  double Run(absl::Span<const double> durations, absl::Span<const double> transfers,
             std::vector<double>& ends) const;

  // Each rank's nodes are in the order of its actions.
  const std::vector<Node>& nodes() const { return nodes_; }
  bool forward_only() const { return forward_only_; }

 private:
  std::vector<Node> nodes_;
  int ranks_ = 0;
  bool forward_only_ = true;
};

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_GRAPH_H_
