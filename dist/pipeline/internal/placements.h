// The one record of where each of a rank's parameters lives. Gradient sums, the norm, optimizers
// and checkpoints all follow it.
#ifndef BATON_DIST_PIPELINE_INTERNAL_PLACEMENTS_H_
#define BATON_DIST_PIPELINE_INTERNAL_PLACEMENTS_H_

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/mesh.h"
#include "baton/module/internal/extent.h"
#include "baton/module/stack.h"
#include "baton/partition/partition.h"

namespace baton::dist::internal {

struct Placement {
  // Whether this rank writes these elements to a checkpoint, where the holders do not divide the
  // writing among them.
  bool writes() const { return counted && holders->rank() == 0; }

  // The whole parameter's shape, and this rank's boxes of it.
  module::internal::Extent extent = {};
  // The ranks with these elements and this rank's place in the tensor group. They sum the gradient,
  // and may divide the optimizer's work. Parameters with the same pointer are summed together.
  const Group* holders = nullptr;
  // Whether the holders count the elements in the gradient norm, and write them. For a parameter
  // that is whole on every tensor rank, only the holders at tensor rank 0 do.
  bool counted = true;
  // Whether the tensor ranks must also sum the gradient.
  bool partial = false;
  // Whether each replica has different rows, so that the gradient comes from a reduce-scatter.
  bool sharded = false;
  bool tied = false;
  // The stage of the layer that the parameter is named after.
  int stage = 0;
};

class Placements {
 public:
  // Every rank calls this. `sharded` names the parameters whose rows the replicas divide.
  static absl::StatusOr<Placements> Create(const Mesh& mesh, const module::Stack& stack,
                                           const partition::Partition& partition,
                                           const std::vector<int>& stage_ranks,
                                           const std::set<std::string>& sharded);
  // Placements point into `groups_`, so they cannot be copied.
  Placements(Placements&&) noexcept = default;
  Placements& operator=(Placements&&) = default;

  // Returns the placement of the parameter `name`. Any other name is taken for a buffer, which is
  // whole and has no `extent`.
  const Placement& Of(const std::string& name) const;

 private:
  Placements() = default;

  std::deque<Group> groups_;
  std::map<std::string, Placement> parameters_;
  Placement buffer_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_PLACEMENTS_H_
