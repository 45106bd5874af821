#include "baton/dist/mesh.h"

#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/dist/coordination.h"

namespace baton::dist {

absl::StatusOr<Mesh> Mesh::Create(const World& world, int pipeline) {
  ABSL_RETURN_IF_ERROR(CheckAgreement(world.group(), {{"the pipeline", absl::StrCat(pipeline)}}));
  if (pipeline < 1 || world.size() % pipeline != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("a pipeline of ", pipeline, " does not divide ", world.size(), " ranks"));
  }
  const int replicas = world.size() / pipeline;
  std::vector<int> same_replica;
  std::vector<int> same_position;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (rank % replicas == world.rank() % replicas) same_replica.push_back(rank);
    if (rank / replicas == world.rank() / replicas) same_position.push_back(rank);
  }
  ABSL_ASSIGN_OR_RETURN(Group along, world.group().Subgroup(same_replica));
  ABSL_ASSIGN_OR_RETURN(Group across, world.group().Subgroup(same_position));
  return Mesh(world, std::move(along), std::move(across));
}

}  // namespace baton::dist
