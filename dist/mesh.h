// Arranges a job's ranks as a grid with three axes: pipeline positions, data-parallel replicas and
// tensor ranks. Each rank gets a group along each axis.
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

// The more traffic an axis has, the closer its ranks are, so that they tend to share a machine.
// Tensor ranks are consecutive, then come the replicas of one position, and then the positions.
class Mesh {
 public:
  // Makes a mesh with `pipeline` positions, and `tensor` ranks for each layer (one, for `Create`).
  // The number of replicas is the world's size divided by both. Every rank must call one of these
  // with the same numbers, or all get FailedPrecondition. Returns InvalidArgument unless both are
  // positive and their product divides the world's size.
  static absl::StatusOr<Mesh> Create(const World& world, int pipeline) {
    return CreateWithTensorRanks(world, pipeline, 1);
  }
  static absl::StatusOr<Mesh> CreateWithTensorRanks(const World& world, int pipeline, int tensor);

  const World& world() const { return world_; }
  // The ranks that together hold this rank's copy of the model, in order of position.
  const Group& pipeline() const { return pipeline_; }
  // The replicas: the ranks that hold the same layers as this one.
  const Group& data() const { return data_; }
  // The ranks that share each of this rank's layers. Each has its own `pipeline` and `data`.
  const Group& tensor() const { return tensor_; }

  // Returns the world rank at pipeline `position` of `replica` that has the same place in its
  // `tensor` group as this rank.
  int WorldRank(int position, int replica) const {
    return (position * data_.size() + replica) * tensor_.size() + tensor_.rank();
  }

 private:
  Mesh(World world, Group pipeline, Group data, Group tensor)
      : world_(std::move(world)),
        pipeline_(std::move(pipeline)),
        data_(std::move(data)),
        tensor_(std::move(tensor)) {}

  World world_;
  Group pipeline_;
  Group data_;
  Group tensor_;
};

}  // namespace baton::dist

#endif  // BATON_DIST_MESH_H_
