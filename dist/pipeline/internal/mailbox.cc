#include "baton/dist/pipeline/internal/mailbox.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "absl/status/status_macros.h"
#include "baton/base/errors.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/session.h"

namespace baton::dist::internal {
namespace {

// An envelope travels in blocks of this many words. The first word holds its length.
constexpr int64_t kBlockWords = 64;
// Gloo cannot say whether a send has ended without waiting for it, so only old ones are released.
constexpr size_t kSendsKept = 8;

struct Letter {
  Envelope envelope;
  std::vector<at::Tensor> tensors;  // Undefined where the tensor takes a lane.
};

bool TakesLane(const Envelope::Item& item, bool ordered, c10::Device device) {
  return ordered && item.defined && item.on_cpu == device.is_cpu();
}

// Views a tensor that has no gaps as one dimension, with its elements in their order in memory.
at::Tensor Flat(const at::Tensor& tensor) { return tensor.as_strided({tensor.numel()}, {1}); }

absl::StatusOr<Letter> ReceiveLetter(const Group& host, int peer, bool ordered,
                                     c10::Device device) {
  const auto receive = [&](const at::Tensor& tensor) {
    Work work = host.ReceiveAsync(tensor, peer);
    return GroupAccess::WaitInBackground(work);
  };
  std::vector<int64_t> words;
  do {
    const at::Tensor block = at::empty(kBlockWords, at::kLong);
    ABSL_RETURN_IF_ERROR(receive(block));
    words.insert(words.end(), block.data_ptr<int64_t>(), block.data_ptr<int64_t>() + kBlockWords);
  } while (std::ssize(words) <= words[0]);

  Letter letter{Envelope::Decode(std::span(words).subspan(1)), {}};
  for (const Envelope::Item& item : letter.envelope.items) {
    at::Tensor& tensor = letter.tensors.emplace_back();
    if (!item.defined || TakesLane(item, ordered, device)) continue;
    tensor = item.Allocate(at::kCPU);
    ABSL_RETURN_IF_ERROR(receive(Flat(tensor)));
  }
  return letter;
}

}  // namespace

struct Mailbox::Inbox {
  std::mutex mutex;
  std::condition_variable filled;
  std::deque<absl::StatusOr<Letter>> letters;
  int expected = 0;  // Not yet taken. Only the main thread uses it.
};

absl::StatusOr<std::unique_ptr<Mailbox>> Mailbox::Create(const Group& group, c10::Device device,
                                                         bool ordered, const std::set<int>& peers) {
  ABSL_ASSIGN_OR_RETURN(Group host, group.Duplicate());
  auto mailbox = std::make_unique<Mailbox>(std::move(host), device);
  if (!ordered || group.size() == 1) return mailbox;
  ABSL_ASSIGN_OR_RETURN(const Group lane, group.Duplicate());
  // NCCL connects each direction of a pair at its first transfer, which blocks both hosts. Every
  // rank takes its peers in rising order, so no ring of ranks can wait on each other.
  for (const int peer : peers) {
    for (const bool sends : {peer > group.rank(), peer < group.rank()}) {
      const at::Tensor token = at::zeros(1, device);
      ABSL_RETURN_IF_ERROR(sends ? lane.Send(token, peer) : lane.Receive(token, peer));
    }
  }
  mailbox->lane_ = lane;
  return mailbox;
}

Mailbox::~Mailbox() {
  // Only a failed step leaves threads running. They end with the connection or at the deadline.
  for (std::thread& receiver : receivers_) receiver.detach();
}

void Mailbox::Expect(int peer, int count) {
  const auto inbox = inboxes_[peer] = std::make_shared<Inbox>();
  inbox->expected = count;
  receivers_.emplace_back([=, host = host_, ordered = ordered(), device = device_] {
    bool ok = true;
    for (int i = 0; ok && i < count; ++i) {
      auto letter = base::Catching([&] { return ReceiveLetter(host, peer, ordered, device); });
      ok = letter.ok();
      const std::lock_guard lock(inbox->mutex);
      inbox->letters.push_back(std::move(letter));
      inbox->filled.notify_one();
    }
  });
}

absl::Status Mailbox::Send(int peer, Address address, const module::Values& values) {
  const Envelope envelope = Envelope::Describe(address, values);
  std::vector<at::Tensor> tensors = Contents(values);
  if (peer == host_.rank()) {
    arrived_[address] = {envelope, std::move(tensors), {}};
    return absl::OkStatus();
  }
  for (; host_sends_.size() > kSendsKept; host_sends_.pop_front()) {
    ABSL_RETURN_IF_ERROR(host_sends_.front().Wait());
  }
  std::vector<int64_t> words = envelope.Encode();
  words.insert(words.begin(), std::ssize(words));
  words.resize((words.size() + kBlockWords - 1) / kBlockWords * kBlockWords);
  for (const at::Tensor& block : at::tensor(words).split(kBlockWords)) {
    host_sends_.push_back(host_.SendAsync(block, peer));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) continue;
    const Envelope::Item& item = envelope.items[i];
    at::Tensor dense = tensors[i].detach().to_dense();
    if (dense.strides() != item.strides) dense = item.Allocate(dense.device()).copy_(dense);
    if (TakesLane(item, ordered(), device_)) {
      unposted_[address].push_back(Flat(dense));
    } else {
      host_sends_.push_back(host_.SendAsync(Flat(dense), peer));
    }
  }
  return absl::OkStatus();
}

absl::Status Mailbox::Post(const Transfer& transfer) {
  // A peer's envelopes come in the order of its transfers.
  return transfer.from == host_.rank() ? PostSend(transfer.to, transfer.address)
                                       : ReceiveNext(transfer.from);
}

absl::Status Mailbox::PostSend(int peer, Address address) {
  const auto message = unposted_.extract(address);
  if (message.empty()) return absl::OkStatus();
  // NCCL keeps a tensor's memory until it has left, and a wait would stall the compute stream. A
  // send that failed has ended the job, so the next call reports it. Gloo's sends must be awaited.
  const bool over_nccl = device_.is_cuda() && GroupAccess::session(host_).use_nccl;
  for (Work& earlier : std::exchange(lane_sends_[peer], {})) {
    ABSL_RETURN_IF_ERROR(over_nccl ? absl::OkStatus() : earlier.Wait());
  }
  for (const at::Tensor& tensor : message.mapped()) {
    lane_sends_[peer].push_back(lane_->SendAsync(tensor, peer));
  }
  return absl::OkStatus();
}

absl::Status Mailbox::ReceiveNext(int peer) {
  const auto found = inboxes_.find(peer);
  if (found == inboxes_.end() || found->second->expected-- == 0) {
    return absl::FailedPreconditionError("the schedule needs a message that it never sends");
  }
  Inbox& inbox = *found->second;
  std::unique_lock lock(inbox.mutex);
  {
    const Waiting waiting(GroupAccess::session(host_));
    inbox.filled.wait(lock, [&] { return !inbox.letters.empty(); });
  }
  ABSL_ASSIGN_OR_RETURN(Letter letter, std::move(inbox.letters.front()));
  inbox.letters.pop_front();
  lock.unlock();

  std::vector<Work> receives;
  for (size_t i = 0; i < letter.tensors.size(); ++i) {
    const Envelope::Item& item = letter.envelope.items[i];
    at::Tensor& tensor = letter.tensors[i];
    if (TakesLane(item, ordered(), device_)) {
      tensor = item.Allocate(device_);
      receives.push_back(lane_->ReceiveAsync(Flat(tensor), peer));
    } else if (!item.on_cpu) {
      tensor = tensor.to(device_);
    }
  }
  const Address address = letter.envelope.address;
  arrived_[address] = {std::move(letter.envelope), std::move(letter.tensors), std::move(receives)};
  return absl::OkStatus();
}

absl::StatusOr<module::Values> Mailbox::Take(int peer, Address address) {
  while (!arrived_.contains(address)) {
    ABSL_RETURN_IF_ERROR(ReceiveNext(peer));
  }
  Arrival arrival = std::move(arrived_.extract(address).mapped());
  for (Work& receive : arrival.receives) {
    ABSL_RETURN_IF_ERROR(receive.Wait());
  }
  return arrival.envelope.Assemble(std::move(arrival.tensors));
}

absl::Status Mailbox::Drain() {
  absl::Status status;
  for (Work& send : std::exchange(host_sends_, {})) status.Update(send.Wait());
  for (auto& [peer, sends] : std::exchange(lane_sends_, {})) {
    for (Work& send : sends) status.Update(send.Wait());
  }
  for (std::thread& receiver : std::exchange(receivers_, {})) receiver.join();
  inboxes_.clear();
  return status;
}

absl::StatusOr<module::Values> BroadcastValues(const Group& group, const module::Values& values,
                                               int root, c10::Device device) {
  std::vector<int64_t> words = Envelope::Describe({}, values).Encode();
  const std::string_view own(reinterpret_cast<char*>(words.data()), words.size() * sizeof(int64_t));
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, group.BroadcastBytes(own, root));
  words.resize(bytes.size() / sizeof(int64_t));
  bytes.copy(reinterpret_cast<char*>(words.data()), bytes.size());

  const Envelope envelope = Envelope::Decode(words);
  std::vector<at::Tensor> tensors = Contents(values);
  tensors.resize(envelope.items.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Envelope::Item& item = envelope.items[i];
    if (!item.defined) continue;
    if (group.rank() != root) tensors[i] = item.Allocate(item.on_cpu ? at::kCPU : device);
    ABSL_RETURN_IF_ERROR(group.Broadcast(tensors[i], root));
  }
  return envelope.Assemble(std::move(tensors));
}

}  // namespace baton::dist::internal
