// A schedule's actions in an order in which they can run. Finding that order is what validates a
// schedule, and one pass over it times the schedule.
#ifndef BATON_PARTITION_INTERNAL_GRAPH_H_
#define BATON_PARTITION_INTERNAL_GRAPH_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/partition/schedule.h"

namespace baton::partition::internal {

// Where tables with an entry for each pass of each stage keep one.
inline int Slot(int stage, Pass pass) { return 4 * stage + static_cast<int>(pass); }

class Graph {
 public:
  struct Node {
    int rank;
    int slot;
    // The node whose result this one needs, counted from 1; 0 for none.
    int after;
    // The boundary between ranks that the result crosses, as the stage after it; 0 for none.
    int boundary;
  };

  // Fails as `Validate` does.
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
