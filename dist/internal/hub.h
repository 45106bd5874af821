// Rank 0's view of a whole job. When one rank fails, the rest soon fail too, each blaming a
// neighbour. The hub hears them all, decides which came first, and tells everyone.
#ifndef BATON_DIST_INTERNAL_HUB_H_
#define BATON_DIST_INTERNAL_HUB_H_

#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "baton/dist/internal/notices.h"
#include "baton/dist/internal/sockets.h"

namespace baton::dist::internal {

class Hub {
 public:
  // Expects `size` ranks to connect to `listener` within `timeout`.
  Hub(Descriptor listener, int size, absl::Duration timeout);
  ~Hub();

 private:
  struct Member {
    Descriptor socket;
    int rank = -1;
    bool finished = false;
    std::optional<bool> waiting;  // Its answer to the roll call.
    // How long the rank has left a ping unanswered, and whether its last pong said that it is in a
    // wait with no deadline.
    std::optional<absl::Duration> silence;
    bool waits_without_deadline = false;
  };

  void Serve();
  void Accept();
  void Hear(Member& member);
  void Greet(Member& member, const Notice& hello);
  void Consider(Notice report);
  void DecideAtDeadline();
  void Ping();
  void Announce(const Notice& notice);

  Descriptor listener_;
  Descriptor wake_;
  const int size_;
  const absl::Duration timeout_;
  std::vector<Member> members_;
  int joined_ = 0;
  int finished_ = 0;
  absl::Time deadline_;  // For joining, and later for the roll call.
  absl::Time next_ping_ = absl::InfiniteFuture();
  std::optional<Notice> best_report_;
  std::optional<Notice> verdict_;
  std::thread thread_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_HUB_H_
