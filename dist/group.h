// Collectives and point-to-point calls among some of a job's ranks.
//
//   ABSL_RETURN_IF_ERROR(world.group().AllReduce(gradient));
//
//   dist::Work sent = group.SendAsync(activation, /*peer=*/1);
//   Compute();
//   ABSL_RETURN_IF_ERROR(sent.Wait());
//
// Every member makes the same collective calls in the same order. CPU tensors go over Gloo, and
// CUDA tensors over NCCL, or through host memory where ranks share a GPU. Each call ends by the
// world's deadline. One that fails ends the job: it and all later calls return why the job failed.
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

// An operation in flight. Leave its tensor alone until `Wait` has returned.
class [[nodiscard]] Work {
 public:
  // One that has already ended with `status`.
  explicit Work(absl::Status status = absl::OkStatus()) : status_(std::move(status)) {}

  // Over NCCL this makes the current CUDA stream wait, and not the host. May be called again.
  absl::Status Wait();

 private:
  friend class Group;
  friend struct internal::GroupAccess;

  absl::Status status_;
  std::shared_ptr<const internal::Session> session_;
  std::function<absl::Status()> finish_;
};

// A handle: copies are the same group. Ranks and peers are counted within it.
class Group {
 public:
  int rank() const;
  int size() const;

  // The rank in the whole job of this group's rank `member`.
  int world_rank(int member) const;

  // A new group of the given ranks of this one, with connections of its own. Only they call it.
  absl::StatusOr<Group> Subgroup(const std::vector<int>& members) const;

  // The same, of all the ranks: for calls that must not queue behind this group's.
  absl::StatusOr<Group> Duplicate() const;

  absl::Status Barrier() const;

  // These three work in place.
  Work AllReduceAsync(const at::Tensor& tensor, Reduction reduction = Reduction::kSum) const;
  Work BroadcastAsync(const at::Tensor& tensor, int root) const;
  Work ReceiveAsync(const at::Tensor& tensor, int peer) const;

  // What one rank sends to another arrives in order. The tensors must match in size and type.
  Work SendAsync(const at::Tensor& tensor, int peer) const;

  // Row r of `all` receives rank r's `tensor`.
  Work AllGatherAsync(const at::Tensor& all, const at::Tensor& tensor) const;

  // These two work in place on a contiguous tensor whose rows the members divide by `RowsOf`.
  // After the first, every member has each member's rows. After the second, a member's own rows
  // hold their sum over all members, and its other rows are unspecified.
  Work AllGatherRowsAsync(const at::Tensor& tensor) const;
  Work ReduceScatterRowsAsync(const at::Tensor& tensor) const;

  // The rows of `tensor` that belong to `member`, as a detached view. Of n rows, member r's begin
  // at n * r / size(), rounded down.
  at::Tensor RowsOf(const at::Tensor& tensor, int member) const;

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

  // Every rank's `bytes`, which may differ in length.
  absl::StatusOr<std::vector<std::string>> AllGatherBytes(std::string_view bytes) const;
  absl::StatusOr<std::string> BroadcastBytes(std::string_view bytes, int root) const;

  // The c10d backend that carries tensors of `device`, for calls that are not offered here. To use
  // it, include <torch/csrc/distributed/c10d/Backend.hpp>.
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
