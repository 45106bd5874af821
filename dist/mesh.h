// A job's ranks as a grid of pipeline positions by replicas by tensor ranks.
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
  // Every rank calls one of these. `pipeline`, times `tensor`, must divide the world's size.
  static absl::StatusOr<Mesh> Create(const World& world, int pipeline) {
    return CreateWithTensorRanks(world, pipeline, 1);
  }
  static absl::StatusOr<Mesh> CreateWithTensorRanks(const World& world, int pipeline, int tensor);

  const World& world() const { return world_; }
  // The ranks that together hold this rank's copy of the model.
  const Group& pipeline() const { return pipeline_; }
  // The ranks that hold the same layers as this one.
  const Group& data() const { return data_; }
  // The ranks that share each of this rank's layers. Each has its own `pipeline` and `data`.
  const Group& tensor() const { return tensor_; }

  // The rank there that has this rank's place in its `tensor` group.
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
