#include "baton/dist/pipeline/internal/placements.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace baton::dist::internal {

absl::StatusOr<Placements> Placements::Create(const Mesh& mesh, const module::Stack& stack,
                                              const partition::Partition& partition,
                                              const std::vector<int>& stage_ranks,
                                              const std::set<std::string>& sharded) {
  const auto stage_of = [&](const std::string& name) {
    const int layer = stack.layers().LayerOf(name);
    const auto holds = [&](const partition::Range& range) { return layer < range.end; };
    return static_cast<int>(std::ranges::find_if(partition, holds) - partition.begin());
  };
  Placements all;
  const Group& replicas = all.groups_.emplace_back(mesh.data());
  ABSL_ASSIGN_OR_RETURN(const Group self, replicas.Subgroup({replicas.rank()}));
  const Group& alone = all.groups_.emplace_back(self);
  const bool first_peer = mesh.tensor().rank() == 0;
  all.buffer_ = {.holders = &replicas, .counted = first_peer};
  for (const auto& item : stack.parameters()) {
    const std::string& name = item.key();
    all.parameters_[name] = {.extent = module::internal::ExtentOf(item.value()),
                             .holders = sharded.contains(name) ? &alone : &replicas,
                             .counted = first_peer || stack.IsSliced(name),
                             .partial = stack.HasPartialGradient(name),
                             .sharded = sharded.contains(name),
                             .stage = stage_of(name)};
  }
  for (const auto& tie : stack.layers().ties()) {
    if (!stack.parameters().contains(tie.front())) continue;
    Placement& placement = all.parameters_.at(tie.front());
    std::set<int> ranks;
    for (const std::string& name : tie) {
      for (int replica = 0; replica < replicas.size(); ++replica) {
        if (placement.sharded && replica != replicas.rank()) continue;
        ranks.insert(mesh.WorldRank(stage_ranks[stage_of(name)], replica));
      }
    }
    ABSL_ASSIGN_OR_RETURN(const Group holders,
                          mesh.world().group().Subgroup({ranks.begin(), ranks.end()}));
    placement.holders = &all.groups_.emplace_back(holders);
    placement.tied = true;
  }
  return all;
}

const Placement& Placements::Of(const std::string& name) const {
  const auto found = parameters_.find(name);
  return found == parameters_.end() ? buffer_ : found->second;
}

}  // namespace baton::dist::internal
