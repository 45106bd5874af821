// The messages between each rank's monitor and the hub on rank 0.
#ifndef BATON_DIST_INTERNAL_NOTICES_H_
#define BATON_DIST_INTERNAL_NOTICES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "baton/dist/internal/sockets.h"

namespace baton::dist::internal {

struct Notice {
  enum Kind : int32_t {
    // From a rank. The first three report a failure, and an earlier kind is taken for the cause of
    // a later one.
    kFailed,    // It failed by itself, with exit status `number`.
    kTimedOut,  // It waited for others until the deadline.
    kCutOff,    // A connection to another rank broke.
    kHello,     // It is rank `number`, in a job whose size is `text`.
    kAnswer,    // To a roll call: `number` is 1 if it is waiting for others.
    kPong,      // To a ping: `number` is 1 if it is in a wait that has no deadline.
    kGoodbye,
    // From the hub.
    kReady,
    kRollCall,
    kPing,
    kVerdict,  // The job has failed because of `text`, with exit status `number`.
    kDone,
  };

  Kind kind;
  int32_t number = 0;
  std::string text;
  int32_t origin = -1;  // The rank on which a failure arose, if it shared that with the sender.
};

// The payload of a status that names the rank, in the whole job, on which it arose.
inline constexpr char kOriginPayload[] = "baton/origin";

// The time between the hub's pings. Silence is counted in these intervals and not by the clock, so
// that a job which is suspended as a whole can be continued.
absl::Duration PingInterval(absl::Duration timeout);

// The verdict on a rank that has been silent for the whole `timeout`.
std::string SilenceOf(int rank, absl::Duration timeout);

// A failure to send is not reported: the reading side finds that the connection has closed.
void Send(const Descriptor& socket, const Notice& notice);

// Blocks for one notice. Empty if the connection has closed, or does not speak this protocol.
std::optional<Notice> Receive(const Descriptor& socket);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_NOTICES_H_
