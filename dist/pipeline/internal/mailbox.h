// Carries values between stages, in whatever order a schedule sends and needs them.
//
// A message is an envelope, which gives its address and its tensors' shapes, followed by the
// tensors. A thread for each peer receives envelopes over Gloo, and the tensors too if they travel
// through host memory, so they have arrived before they are needed. `Take` reads a peer's messages
// in the order sent, and sets aside those for other addresses until they are asked for.
//
// NCCL ignores tags, and a transfer occupies the device until the peer posts the other half. So in
// an ordered mailbox the device's tensors take a group of their own, the lane. `Send` then sends
// only what goes over Gloo, and the device's tensors move when both ranks call `Post`.
// transfer_order.h gives the order of those calls, and explains why it cannot deadlock.
#ifndef BATON_DIST_PIPELINE_INTERNAL_MAILBOX_H_
#define BATON_DIST_PIPELINE_INTERNAL_MAILBOX_H_

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/group.h"
#include "baton/dist/pipeline/internal/envelope.h"
#include "baton/dist/pipeline/internal/transfer_order.h"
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

  // Starts a thread that receives `count` messages from `peer`. Call it at most once for each peer
  // between calls of `Drain`.
  void Expect(int peer, int count);

  // Sends `values` to `peer`, which may be this rank. Returns without waiting for the message to be
  // taken.
  absl::Status Send(int peer, Address address, const module::Values& values);

  bool ordered() const { return lane_.has_value(); }

  // Starts this rank's half of a transfer in an ordered mailbox. The sender calls it after `Send`.
  // The receiver calls it before `Take`, and waits here for the envelope.
  absl::Status Post(const Transfer& transfer);

  // Waits for the message from `peer` to `address`. Its values have no autograd history, and are
  // leaves that require a gradient where the sender's did. Returns FailedPrecondition if none of
  // the expected messages has that address.
  absl::StatusOr<module::Values> Take(int peer, Address address);

  // Waits for every send to complete, and for the receiving threads to end.
  absl::Status Drain();

 private:
  struct Inbox;
  struct Arrival {
    Envelope envelope;
    std::vector<at::Tensor> tensors;
    std::vector<Work> receives;  // For the tensors that take the lane.
  };

  absl::Status PostSend(int peer, Address address);
  absl::Status ReceiveNext(int peer);

  Group host_;
  c10::Device device_;
  std::optional<Group> lane_;
  std::map<int, std::shared_ptr<Inbox>> inboxes_;
  std::vector<std::thread> receivers_;
  std::map<Address, Arrival> arrived_;
  std::deque<Work> host_sends_;
  std::map<Address, std::vector<at::Tensor>> unposted_;
  std::map<int, std::vector<Work>> lane_sends_;  // For the last message to each peer.
};

// Returns the `values` of `root` on every rank of `group`. Every member must call this.
absl::StatusOr<module::Values> BroadcastValues(const Group& group, const module::Values& values,
                                               int root, c10::Device device);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_MAILBOX_H_
