// Carries values between stages, in whatever order a schedule sends and needs them.
//
// A thread for each peer receives envelopes over Gloo, and the tensors too if they travel through
// host memory, so they have arrived before they are needed.
//
// NCCL ignores tags, and a transfer blocks its stream until the peer posts the other half. So
// device tensors use one communicator for each direction, where sends never wait behind receives,
// and the receiver posts them in the order of their envelopes, which is the order in which they
// were sent.
#ifndef BATON_DIST_PIPELINE_INTERNAL_MAILBOX_H_
#define BATON_DIST_PIPELINE_INTERNAL_MAILBOX_H_

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/group.h"
#include "baton/dist/pipeline/internal/envelope.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

class Mailbox {
 public:
  // Every rank of `group` calls this, with the ranks that it exchanges messages with. With
  // `ordered`, tensors on `device` travel as they must over NCCL.
  static absl::StatusOr<std::unique_ptr<Mailbox>> Create(const Group& group, c10::Device device,
                                                         bool ordered, const std::set<int>& peers);
  Mailbox(Group host, c10::Device device) : host_(std::move(host)), device_(device) {}
  ~Mailbox();

  // Begins to receive `count` messages from `peer`. Once for each peer between calls of `Drain`.
  void Expect(int peer, int count);

  // `peer` may be this rank. Returns without waiting for the message to be taken.
  absl::Status Send(int peer, Address address, const module::Values& values);

  // The values have no history, and are leaves where the sender's required a gradient.
  absl::StatusOr<module::Values> Take(int peer, Address address);

  // Waits until all that was sent has left.
  absl::Status Drain();

  // The communicator that carries ordered transfers between two ranks: 0 or 1.
  static int LaneOf(int from, int to) { return from < to ? 0 : 1; }

 private:
  struct Inbox;

  const Group* Lane(int from, int to) const;
  absl::Status TakeNext(int peer);

  Group host_;
  c10::Device device_;
  std::vector<Group> lanes_;  // If ordered: towards higher ranks, and towards lower.
  std::map<int, std::shared_ptr<Inbox>> inboxes_;
  std::vector<std::thread> receivers_;
  std::map<Address, module::Values> arrived_;
  std::deque<Work> host_sends_;
  std::vector<Work> lane_sends_;
};

// `root`'s `values`, on every rank of `group`.
absl::StatusOr<module::Values> BroadcastValues(const Group& group, const module::Values& values,
                                               int root, c10::Device device);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_MAILBOX_H_
