#include "baton/dist/internal/row_exchange.h"

#include <ATen/ops/empty_like.h>

#include <chrono>
#include <cstdint>
#include <vector>

namespace baton::dist::internal {
namespace {

using Tensors = std::vector<at::Tensor>;

// Keeps these messages apart from those of `Group::Send`, whose tag is 0.
constexpr int kTag = 1;

class Exchange : public c10d::Work {
 public:
  void Send(c10d::Backend& backend, Tensors rows, int peer) {
    if (rows[0].numel() > 0) transfers_.push_back(backend.send(rows, peer, kTag));
  }

  void Receive(c10d::Backend& backend, Tensors rows, int peer) {
    if (rows[0].numel() > 0) transfers_.push_back(backend.recv(rows, peer, kTag));
  }

  // Receives a term to add to `sum`. Terms are added in the order of these calls.
  void ReceiveTerm(c10d::Backend& backend, const at::Tensor& sum, int peer) {
    sum_ = sum;
    Receive(backend, {terms_.emplace_back(at::empty_like(sum))}, peer);
  }

  bool wait(std::chrono::milliseconds timeout) override {
    for (const auto& transfer : transfers_) transfer->wait(timeout);
    for (const at::Tensor& term : terms_) sum_.add_(term);
    transfers_.clear();
    terms_.clear();
    return true;
  }

 private:
  std::vector<c10::intrusive_ptr<c10d::Work>> transfers_;
  at::Tensor sum_;
  Tensors terms_;
};

Tensors Shares(const at::Tensor& tensor, int size) {
  Tensors shares(size);
  for (int member = 0; member < size; ++member) shares[member] = RowsOf(tensor, member, size);
  return shares;
}

}  // namespace

bool HasRows(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided && tensor.dim() > 0 &&
         tensor.is_contiguous();
}

at::Tensor RowsOf(const at::Tensor& tensor, int member, int size) {
  const int64_t rows = tensor.size(0);
  return tensor.slice(0, rows * member / size, rows * (member + 1) / size);
}

// LibTorch 2.14 renames the two `_base` calls, but 2.10 has only these names.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

c10::intrusive_ptr<c10d::Work> GatherRows(c10d::Backend& backend, at::Tensor tensor) {
  const int rank = backend.getRank();
  const int size = backend.getSize();
  std::vector<Tensors> shares = {Shares(tensor, size)};
  Tensors own = {shares[0][rank]};
  if (!tensor.is_cpu()) {
    return tensor.size(0) % size == 0 ? backend._allgather_base(tensor, own[0])
                                      : backend.allgather(shares, own);
  }
  auto exchange = c10::make_intrusive<Exchange>();
  for (int step = 1; step < size; ++step) {
    const int from = (rank + size - step) % size;
    exchange->Receive(backend, {shares[0][from]}, from);
    exchange->Send(backend, own, (rank + step) % size);
  }
  return exchange;
}

c10::intrusive_ptr<c10d::Work> ReduceRows(c10d::Backend& backend, at::Tensor tensor) {
  const int rank = backend.getRank();
  const int size = backend.getSize();
  std::vector<Tensors> shares = {Shares(tensor, size)};
  Tensors own = {shares[0][rank]};
  if (!tensor.is_cpu()) {
    return tensor.size(0) % size == 0 ? backend._reduce_scatter_base(own[0], tensor)
                                      : backend.reduce_scatter(own, shares);
  }
  auto exchange = c10::make_intrusive<Exchange>();
  for (int step = 1; step < size; ++step) {
    const int to = (rank + step) % size;
    exchange->ReceiveTerm(backend, own[0], (rank + size - step) % size);
    exchange->Send(backend, {shares[0][to]}, to);
  }
  return exchange;
}

#pragma GCC diagnostic pop

}  // namespace baton::dist::internal
