// This process's membership in a job.
//
//   ABSL_ASSIGN_OR_RETURN(auto world, dist::World::FromEnvironment());
//   return world.Finish(Train(world));
//
// `dist::Main` does both, and starts the ranks too.
#ifndef BATON_DIST_WORLD_H_
#define BATON_DIST_WORLD_H_

#include <c10/core/Device.h>

#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/dist/group.h"

namespace baton::dist {

struct WorldOptions {
  // CPU or CUDA. Default: CUDA if every rank has a GPU.
  std::optional<c10::DeviceType> device;
  // The deadline for joining, and for each operation.
  absl::Duration timeout = absl::Minutes(10);
  // Once the job has failed, a rank that has not called `Finish` within this time prints the reason
  // and exits, since it may be deep in a computation. Infinite turns that off.
  absl::Duration grace = absl::Seconds(3);
};

// A handle: copies are the same world.
class World {
 public:
  // Joins the job that torchrun's or Slurm's variables describe, and blocks until every rank has.
  // Without them the job is this process alone. A job on one machine listens on loopback only.
  static absl::StatusOr<World> FromEnvironment(const WorldOptions& options = {});

  int rank() const { return group_.rank(); }
  int size() const { return group_.size(); }
  // Among the ranks on this machine.
  int local_rank() const { return local_rank_; }
  int local_size() const { return static_cast<int>(local_ranks_.size()); }
  // The ranks on this machine, for `Group::Subgroup`.
  const std::vector<int>& local_ranks() const { return local_ranks_; }

  // The CPU, or the GPU of this local rank.
  c10::Device device() const { return device_; }

  // All ranks.
  const Group& group() const { return group_; }

  // Ends this rank's part with `status`. An error ends the whole job. Returns the job's result: OK
  // once every rank has finished, or else which rank failed first and why. A cancelled status is a
  // clean stop, and is returned as it is.
  absl::Status Finish(const absl::Status& status) const;

 private:
  explicit World(Group group) : group_(std::move(group)) {}

  absl::Status FindPlace(const std::string& machine, std::optional<c10::DeviceType> device);

  Group group_;
  std::vector<int> local_ranks_;
  int local_rank_ = 0;
  c10::Device device_ = c10::kCPU;
};

}  // namespace baton::dist

#endif  // BATON_DIST_WORLD_H_
