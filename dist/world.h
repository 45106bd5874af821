// This process's membership in a job: its rank, its device, and the group of all ranks.
//
//   ABSL_ASSIGN_OR_RETURN(auto world, dist::World::FromEnvironment());
//   return world.Finish(Train(world));
//
// `dist::Main` makes both calls, and starts the ranks too.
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
  // The kind of device to compute on: CPU or CUDA. Default: CUDA if every rank has a GPU.
  std::optional<c10::DeviceType> device;
  // The deadline for joining the job, and for each operation of a group. At least 1 ms.
  absl::Duration timeout = absl::Minutes(10);
  // Once the job has failed, a rank that has not called `Finish` within this time prints the reason
  // and exits, since it may be deep in a computation. An infinite duration turns that off.
  absl::Duration grace = absl::Seconds(3);
};

// A handle: copies refer to the same world.
class World {
 public:
  // Joins the job that the environment variables of torchrun or Slurm describe, and blocks until
  // every rank has joined. Without those variables the job is this process alone. A job on one
  // machine listens on loopback only.
  //
  // Errors include:
  // - InvalidArgument: an option is bad, or a variable is missing or malformed.
  // - Unavailable: rank 0 cannot listen on MASTER_PORT, or refuses connections until the timeout.
  // - Aborted: a rank did not join in time, or the ranks' variables contradict each other.
  // - FailedPrecondition: CUDA was asked for, and some rank has no GPU.
  static absl::StatusOr<World> FromEnvironment(const WorldOptions& options = {});

  int rank() const { return group_.rank(); }
  int size() const { return group_.size(); }
  // This rank's index among the ranks on this machine, and the number of those ranks.
  int local_rank() const { return local_rank_; }
  int local_size() const { return static_cast<int>(local_ranks_.size()); }
  // The world ranks on this machine, in a form that `Group::Subgroup` accepts.
  const std::vector<int>& local_ranks() const { return local_ranks_; }

  // The device to compute on: the CPU, or the GPU of this local rank. Where ranks outnumber GPUs,
  // several share one.
  c10::Device device() const { return device_; }

  // The group of all ranks.
  const Group& group() const { return group_; }

  // Ends this rank's part in the job with `status`. Every rank calls this last. An error ends the
  // whole job, but Cancelled counts as a clean stop. Waits, up to the timeout, for the other ranks
  // to finish. If the job has failed, returns an error that says which rank failed first and why
  // (see group.h for its code). Otherwise returns `status` as it is, even if the wait timed out.
  absl::Status Finish(const absl::Status& status) const;

 private:
  explicit World(Group group) : group_(std::move(group)) {}

  absl::Status FindPlace(const std::string& machine, std::optional<c10::DeviceType> device);

  Group group_;
  std::vector<int> local_ranks_;
  int local_rank_ = 0;
  c10::Device device_ = c10::kCPU;
};

namespace internal {

// A rank's index among those that may run on any of its cores. They are all the machine's ranks,
// unless the launcher gave each its own cores, as Slurm does.
struct CoreSharers {
  int rank, size;
};
CoreSharers CoreSharersOf(const World& world);

}  // namespace internal
}  // namespace baton::dist

#endif  // BATON_DIST_WORLD_H_
