// A job's ranks as a grid of pipeline positions by replicas.
//
//   ABSL_ASSIGN_OR_RETURN(auto mesh, dist::Mesh::Create(world, /*pipeline=*/2));
//   ABSL_RETURN_IF_ERROR(mesh.data().AllReduce(gradient));
#ifndef BATON_DIST_MESH_H_
#define BATON_DIST_MESH_H_

#include <utility>

#include "absl/status/statusor.h"
#include "baton/dist/group.h"
#include "baton/dist/world.h"

namespace baton::dist {

// The replicas of one position have consecutive ranks, so that they tend to share a machine: their
// gradients are far more traffic than a pipeline's activations.
class Mesh {
 public:
  // Every rank calls this. `pipeline` must divide the world's size.
  static absl::StatusOr<Mesh> Create(const World& world, int pipeline);

  const World& world() const { return world_; }
  // The ranks that together hold this rank's copy of the model.
  const Group& pipeline() const { return pipeline_; }
  // The ranks that hold the same layers as this one.
  const Group& data() const { return data_; }

  int WorldRank(int position, int replica) const { return position * data_.size() + replica; }

 private:
  Mesh(World world, Group pipeline, Group data)
      : world_(std::move(world)), pipeline_(std::move(pipeline)), data_(std::move(data)) {}

  World world_;
  Group pipeline_;
  Group data_;
};

}  // namespace baton::dist

#endif  // BATON_DIST_MESH_H_
