// Collectives and point-to-point calls among some of a job's ranks.
//
//   const dist::Group& group = world.group();
//   ABSL_RETURN_IF_ERROR(group.AllReduce(gradient));
//
//   dist::Work sent = group.SendAsync(activation, /*peer=*/1);  // Rank 1 calls `Receive`.
//   Compute();
//   ABSL_RETURN_IF_ERROR(sent.Wait());
//
// Every member must make the same collective calls in the same order. CPU tensors go over Gloo.
// CUDA tensors go over NCCL, or through host memory where ranks share a GPU.
//
// A call returns InvalidArgument, and sends nothing, for a tensor that is undefined or sparse, or a
// peer or root outside the group. A tensor need not be contiguous unless the call says so. Each
// call ends within `WorldOptions::timeout`. A timeout, a broken connection or any other error of
// the backend ends the job: that call and all later ones return why the job failed, as Aborted, or
// as InvalidArgument if the cause was bad usage. An asynchronous call reports its errors through
// `Work::Wait`.
#ifndef BATON_DIST_GROUP_H_
#define BATON_DIST_GROUP_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace c10d {
class Backend;
}  // namespace c10d

namespace baton::dist {

namespace internal {
struct GroupAccess;
struct Session;
}  // namespace internal

enum class Reduction { kSum, kMin, kMax };

// An operation in flight. Always call `Wait`, which may be what writes the result, and leave the
// tensor alone until it has returned.
class [[nodiscard]] Work {
 public:
  // Makes an operation that has already ended with `status`.
  explicit Work(absl::Status status = absl::OkStatus()) : status_(std::move(status)) {}

  // Waits for the operation to end, and returns its status. Over NCCL this makes the current CUDA
  // stream wait, and not the host. A second call returns the same status.
  absl::Status Wait();

 private:
  friend class Group;
  friend struct internal::GroupAccess;

  absl::Status status_;
  std::shared_ptr<const internal::Session> session_;
  std::function<absl::Status()> finish_;
};

// An ordered set of ranks that communicate. It is a handle: copies refer to the same group. Ranks,
// peers and roots are numbered within the group, from 0.
class Group {
 public:
  int rank() const;
  int size() const;

  // Returns the rank in the whole job of this group's rank `member`. Throws std::out_of_range if
  // there is no such member.
  int world_rank(int member) const;

  // Makes a group of `members`, which are ranks of this group, with connections of its own. All of
  // `members`, and only they, must call this with the same list. A rank's index in the list is its
  // rank in the new group. Returns InvalidArgument if the list repeats a rank, has one that is out
  // of range, or omits the caller.
  absl::StatusOr<Group> Subgroup(const std::vector<int>& members) const;

  // Makes a subgroup of all the members, for calls that must not queue behind this group's. Every
  // member must call it.
  absl::StatusOr<Group> Duplicate() const;

  // Blocks until every member has called it.
  absl::Status Barrier() const;

  // Replaces `tensor`, in place, by its elementwise sum, minimum or maximum over all members.
  Work AllReduceAsync(const at::Tensor& tensor, Reduction reduction = Reduction::kSum) const;
  // Overwrites `tensor` on every other member with the tensor of `root`.
  Work BroadcastAsync(const at::Tensor& tensor, int root) const;
  // Overwrites `tensor` with the next tensor that `peer` sends to this rank. Returns
  // InvalidArgument if `peer` is this rank.
  Work ReceiveAsync(const at::Tensor& tensor, int peer) const;

  // Sends `tensor` to `peer`, which must receive it into a tensor of the same size and type. What
  // one rank sends to another arrives in order. Returns InvalidArgument if `peer` is this rank.
  Work SendAsync(const at::Tensor& tensor, int peer) const;

  // Fills row r of `all` with the `tensor` of rank r. Returns InvalidArgument unless `all` has
  // `size()` rows of the shape and type of `tensor`.
  Work AllGatherAsync(const at::Tensor& all, const at::Tensor& tensor) const;

  // An all-gather and a reduce-scatter, in place, of a tensor whose rows the members divide by
  // `RowsOf`. After the all-gather, every member has each member's rows. After the reduce-scatter,
  // a member's own rows hold their sum over all members, and its other rows are unspecified. Both
  // return InvalidArgument unless `tensor` is contiguous and has at least one dimension.
  Work AllGatherRowsAsync(const at::Tensor& tensor) const;
  Work ReduceScatterRowsAsync(const at::Tensor& tensor) const;

  // Returns the rows of `tensor` that belong to `member`, as a detached view. Of n rows, those of
  // member r begin at n * r / size(), rounded down. Does not communicate, or check that `member` is
  // in the group.
  at::Tensor RowsOf(const at::Tensor& tensor, int member) const;

  // The blocking forms of the calls above.
  absl::Status AllReduce(const at::Tensor& tensor, Reduction reduction = Reduction::kSum) const {
    return AllReduceAsync(tensor, reduction).Wait();
  }
  absl::Status Broadcast(const at::Tensor& tensor, int root) const {
    return BroadcastAsync(tensor, root).Wait();
  }
  absl::Status Receive(const at::Tensor& tensor, int peer) const {
    return ReceiveAsync(tensor, peer).Wait();
  }
  absl::Status Send(const at::Tensor& tensor, int peer) const {
    return SendAsync(tensor, peer).Wait();
  }
  absl::Status AllGather(const at::Tensor& all, const at::Tensor& tensor) const {
    return AllGatherAsync(all, tensor).Wait();
  }

  // Returns every member's `bytes`, in order of rank. They may differ in length.
  absl::StatusOr<std::vector<std::string>> AllGatherBytes(std::string_view bytes) const;
  // Returns the `bytes` of `root` on every member. The other members' `bytes` are ignored.
  absl::StatusOr<std::string> BroadcastBytes(std::string_view bytes, int root) const;

  // Returns the c10d backend that carries tensors of `device`, for calls that are not offered here,
  // or Internal if c10d cannot make it. To use the backend, include
  // <torch/csrc/distributed/c10d/Backend.hpp>.
  absl::StatusOr<c10::intrusive_ptr<c10d::Backend>> backend(c10::Device device = c10::kCPU) const;

 private:
  friend struct internal::GroupAccess;
  struct State;
  struct Operation;

  explicit Group(std::shared_ptr<State> state) : state_(std::move(state)) {}

  static absl::StatusOr<Group> Create(std::shared_ptr<internal::Session> session, std::string name,
                                      std::vector<int> world_ranks, int rank);
  Work Start(const Operation& operation) const;

  std::shared_ptr<State> state_;
};

}  // namespace baton::dist

#endif  // BATON_DIST_GROUP_H_
