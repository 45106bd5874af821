#include "baton/dist/group.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>

#include <cstring>
#include <map>
#include <numeric>
#include <set>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/dist/internal/backends.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/row_exchange.h"
#include "baton/dist/internal/session.h"

namespace baton::dist {

using Tensors = std::vector<at::Tensor>;

namespace {

// Views a tensor as bytes. Tensors that are only moved, and not reduced, travel this way, since the
// backends support fewer types than ATen does.
Tensors AsBytes(const Tensors& wire) {
  return {wire[0].as_strided({wire[0].numel()}, {1}).view(at::kByte)};
}

}  // namespace

struct Group::State {
  ~State() {
    // A backend's destructor waits for its operations, which after a failure may never end.
    if (!session->verdict().ok()) host.release();
    if (nccl) session->retired.Add(name, size(), std::move(nccl));
  }

  std::string Describe(std::string_view operation, std::optional<int> peer) const {
    if (peer) return absl::StrCat(operation, " rank ", world_ranks[*peer]);
    if (world_ranks.size() > 8) return absl::StrCat(operation, " among ", size(), " ranks");
    return absl::StrCat(operation, " among ranks ", absl::StrJoin(world_ranks, ", "));
  }

  c10::intrusive_ptr<c10d::Store> Store(std::string_view use) const {
    return c10::make_intrusive<c10d::PrefixStore>(absl::StrCat(name, "/", use), session->store);
  }

  void ConnectHost() {
    host = internal::MakeGloo(Store("gloo"), rank, size(), session->address, session->timeout);
  }

  int size() const { return static_cast<int>(world_ranks.size()); }

  std::shared_ptr<internal::Session> session;
  std::string name;
  std::vector<int> world_ranks;
  int rank = 0;
  std::map<std::vector<int>, int> subgroups_made;
  int keys_made = 0;
  c10::intrusive_ptr<c10d::Backend> host;  // In a group of one, null until it is asked for.
  c10::intrusive_ptr<c10d::Backend> nccl;  // Null until a CUDA tensor needs it.
};

struct Group::Operation {
  std::string_view name;
  std::optional<int> peer;
  at::Tensor tensor;
  bool writes = true;  // Whether `tensor` receives a result.
  std::function<c10::intrusive_ptr<c10d::Work>(c10d::Backend&, Tensors&)> post;
};

absl::Status Work::Wait() {
  if (!finish_) return status_;
  const internal::Waiting waiting(*session_);
  return internal::GroupAccess::WaitInBackground(*this);
}

absl::StatusOr<Group> Group::Create(std::shared_ptr<internal::Session> session, std::string name,
                                    std::vector<int> world_ranks, int rank) {
  auto state = std::make_shared<State>();
  state->session = std::move(session);
  state->name = std::move(name);
  state->world_ranks = std::move(world_ranks);
  state->rank = rank;
  if (state->size() > 1) {
    const internal::Waiting waiting(*state->session);
    const auto connect = [&] {
      state->ConnectHost();
      // Otherwise this rank could fail and exit while a peer is still connecting, and Gloo would
      // print an error of its own beside the job's.
      state->host->barrier()->wait();
    };
    ABSL_RETURN_IF_ERROR(
        state->session->Communicate(connect, [&] { return state->Describe("connecting", {}); }));
  }
  Group group(std::move(state));
  if (internal::Session& shared = *group.state_->session; shared.use_nccl && group.size() > 1) {
    ABSL_ASSIGN_OR_RETURN(const auto offers, group.AllGatherBytes(shared.retired.Offer()));
    ABSL_RETURN_IF_ERROR(shared.Communicate([&] { shared.retired.ShutDownAgreed(offers); },
                                            [] { return "closing an NCCL communicator"; }));
  }
  return group;
}

int Group::rank() const { return state_->rank; }
int Group::size() const { return state_->size(); }
int Group::world_rank(int member) const { return state_->world_ranks.at(member); }

absl::StatusOr<Group> Group::Subgroup(const std::vector<int>& members) const {
  const std::set<int> distinct(members.begin(), members.end());
  if (!distinct.contains(rank()) || distinct.size() != members.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= size()) {
    return absl::InvalidArgumentError(absl::StrCat("a subgroup needs distinct ranks below ", size(),
                                                   " that include the caller's, ", rank(), "; got ",
                                                   absl::StrJoin(members, ", ")));
  }
  std::vector<int> world_ranks;
  world_ranks.reserve(members.size());
  for (const int member : members) world_ranks.push_back(world_rank(member));
  return Create(state_->session,
                absl::StrCat(state_->name, "/", absl::StrJoin(members, ","), "#",
                             state_->subgroups_made[members]++),
                std::move(world_ranks),
                static_cast<int>(absl::c_find(members, rank()) - members.begin()));
}

absl::StatusOr<Group> Group::Duplicate() const {
  std::vector<int> all(size());
  absl::c_iota(all, 0);
  return Subgroup(all);
}

absl::StatusOr<c10::intrusive_ptr<c10d::Backend>> Group::backend(c10::Device device) const {
  State& state = *state_;
  const bool nccl = device.is_cuda() && state.session->use_nccl;
  ABSL_RETURN_IF_ERROR(base::Catching([&] {
    if (nccl && !state.nccl) {
      state.nccl = internal::MakeNccl(state.Store("nccl"), rank(), size(), state.session->timeout);
    }
    if (!nccl && !state.host) state.ConnectHost();
  }));
  return nccl ? state.nccl : state.host;
}

Work Group::Start(const Operation& operation) const {
  const at::Tensor& tensor = operation.tensor;
  if (!tensor.defined() || tensor.layout() != at::kStrided) {
    return Work(absl::InvalidArgumentError("only dense tensors can pass between ranks"));
  }
  if (operation.peer && (*operation.peer < 0 || *operation.peer >= size())) {
    return Work(absl::InvalidArgumentError(
        absl::StrCat(operation.name, " rank ", *operation.peer, ": the group has ", size())));
  }
  if (tensor.numel() == 0 || size() == 1) return Work();
  const bool on_host = !tensor.is_cuda() || !state_->session->use_nccl;
  const auto carrier = backend(tensor.device());
  if (!carrier.ok()) return Work(carrier.status());

  const auto describe = [state = state_, name = operation.name, peer = operation.peer] {
    return state->Describe(name, peer);
  };
  Tensors wire;
  c10::intrusive_ptr<c10d::Work> posted;
  Work work(state_->session->Communicate(
      [&] {
        const at::Tensor plain = tensor.detach().resolve_conj().resolve_neg().contiguous();
        wire = {on_host ? plain.cpu() : plain};
        posted = operation.post(**carrier, wire);
      },
      describe));
  if (!work.status_.ok()) return work;
  // NCCL writes in place without changing the tensor's version, and a host copy of indices is
  // trusted until that version changes.
  if (operation.writes && !on_host && tensor.scalar_type() == at::kLong && !tensor.is_inference()) {
    tensor.unsafeGetTensorImpl()->bump_version();
  }

  const bool copy_back = operation.writes && wire[0].data_ptr() != tensor.data_ptr();
  work.session_ = state_->session;
  work.finish_ = [=, session = state_->session] {
    return session->Communicate(
        [&] {
          posted->wait();
          if (copy_back) tensor.detach().copy_(wire[0]);
        },
        describe);
  };
  return work;
}

absl::Status Group::Barrier() const {
  return Start({.name = "a barrier",
                .peer = std::nullopt,
                .tensor = at::zeros(1),
                .post = [](c10d::Backend& backend, Tensors&) { return backend.barrier(); }})
      .Wait();
}

Work Group::AllReduceAsync(const at::Tensor& tensor, Reduction reduction) const {
  c10d::AllreduceOptions options;
  options.reduceOp = reduction == Reduction::kSum   ? c10d::ReduceOp::SUM
                     : reduction == Reduction::kMin ? c10d::ReduceOp::MIN
                                                    : c10d::ReduceOp::MAX;
  return Start(
      {.name = "an all-reduce",
       .peer = std::nullopt,
       .tensor = tensor,
       .post = [&](auto& backend, auto& wire) { return backend.allreduce(wire, options); }});
}

Work Group::BroadcastAsync(const at::Tensor& tensor, int root) const {
  c10d::BroadcastOptions options;
  options.rootRank = root;
  return Start({.name = "a broadcast from",
                .peer = root,
                .tensor = tensor,
                .writes = root != rank(),
                .post = [&](c10d::Backend& backend, Tensors& wire) {
                  Tensors bytes = AsBytes(wire);
                  return backend.broadcast(bytes, options);
                }});
}

Work Group::SendAsync(const at::Tensor& tensor, int peer) const {
  if (peer == rank()) return Work(absl::InvalidArgumentError("a rank cannot send to itself"));
  return Start({.name = "a send to",
                .peer = peer,
                .tensor = tensor,
                .writes = false,
                .post = [&](c10d::Backend& backend, Tensors& wire) {
                  Tensors bytes = AsBytes(wire);
                  return backend.send(bytes, peer, 0);
                }});
}

Work Group::ReceiveAsync(const at::Tensor& tensor, int peer) const {
  if (peer == rank()) return Work(absl::InvalidArgumentError("a rank cannot receive from itself"));
  return Start({.name = "a receive from",
                .peer = peer,
                .tensor = tensor,
                .post = [&](c10d::Backend& backend, Tensors& wire) {
                  Tensors bytes = AsBytes(wire);
                  return backend.recv(bytes, peer, 0);
                }});
}

Work Group::AllGatherAsync(const at::Tensor& all, const at::Tensor& tensor) const {
  if (!all.defined() || !tensor.defined() || all.dim() == 0 || all.size(0) != size() ||
      all.sizes().slice(1) != tensor.sizes() || all.dtype() != tensor.dtype()) {
    return Work(absl::InvalidArgumentError(
        absl::StrCat("an all-gather needs ", size(), " rows of its input's shape and type")));
  }
  if (all.layout() != at::kStrided || tensor.layout() != at::kStrided) {
    return Work(absl::InvalidArgumentError("an all-gather needs dense tensors"));
  }
  all.detach()[rank()].copy_(tensor.detach());
  return Start({.name = "an all-gather",
                .peer = std::nullopt,
                .tensor = all,
                .post = [&](c10d::Backend& backend, Tensors& wire) {
                  std::vector<Tensors> rows = {AsBytes(wire)[0].view({size(), -1}).unbind(0)};
                  Tensors own = {rows[0][rank()].clone()};
                  return backend.allgather(rows, own);
                }});
}

at::Tensor Group::RowsOf(const at::Tensor& tensor, int member) const {
  return internal::RowsOf(tensor.detach(), member, size());
}

Work Group::AllGatherRowsAsync(const at::Tensor& tensor) const {
  if (!internal::HasRows(tensor)) {
    return Work(absl::InvalidArgumentError("an all-gather needs a contiguous tensor with rows"));
  }
  return Start(
      {.name = "an all-gather",
       .peer = std::nullopt,
       .tensor = tensor,
       .post = [](auto& backend, auto& wire) { return internal::GatherRows(backend, wire[0]); }});
}

Work Group::ReduceScatterRowsAsync(const at::Tensor& tensor) const {
  if (!internal::HasRows(tensor)) {
    return Work(absl::InvalidArgumentError("a reduce-scatter needs a contiguous tensor with rows"));
  }
  return Start(
      {.name = "a reduce-scatter",
       .peer = std::nullopt,
       .tensor = tensor,
       .post = [](auto& backend, auto& wire) { return internal::ReduceRows(backend, wire[0]); }});
}

absl::StatusOr<std::vector<std::string>> Group::AllGatherBytes(std::string_view bytes) const {
  const at::Tensor sizes = at::empty(size(), at::kLong);
  ABSL_RETURN_IF_ERROR(AllGather(sizes, at::scalar_tensor(std::ssize(bytes), at::kLong)));
  const int64_t longest = sizes.max().item<int64_t>();
  const at::Tensor own = at::zeros(longest, at::kByte);
  bytes.copy(static_cast<char*>(own.data_ptr()), bytes.size());
  const at::Tensor all = at::empty({size(), longest}, at::kByte);
  ABSL_RETURN_IF_ERROR(AllGather(all, own));
  std::vector<std::string> gathered(size());
  for (int r = 0; r < size() && longest > 0; ++r) {
    gathered[r].assign(static_cast<const char*>(all[r].data_ptr()), sizes[r].item<int64_t>());
  }
  return gathered;
}

absl::StatusOr<std::string> Group::BroadcastBytes(std::string_view bytes, int root) const {
  const at::Tensor length = at::scalar_tensor(std::ssize(bytes), at::kLong);
  ABSL_RETURN_IF_ERROR(Broadcast(length, root));
  const at::Tensor data = at::empty(length.item<int64_t>(), at::kByte);
  if (data.numel() == 0) return "";
  if (rank() == root) bytes.copy(static_cast<char*>(data.data_ptr()), bytes.size());
  ABSL_RETURN_IF_ERROR(Broadcast(data, root));
  return std::string(static_cast<const char*>(data.data_ptr()), data.numel());
}

namespace internal {

absl::StatusOr<Group> GroupAccess::Create(std::shared_ptr<Session> session, int rank, int size) {
  std::vector<int> all(size);
  std::iota(all.begin(), all.end(), 0);
  return Group::Create(std::move(session), "world", std::move(all), rank);
}

Session& GroupAccess::session(const Group& group) { return *group.state_->session; }

std::string GroupAccess::NextKey(const Group& group) {
  return absl::StrCat(group.state_->name, "/key", group.state_->keys_made++);
}

absl::Status GroupAccess::WaitInBackground(Work& work) {
  if (work.finish_) work.status_ = std::exchange(work.finish_, nullptr)();
  return work.status_;
}

}  // namespace internal
}  // namespace baton::dist
