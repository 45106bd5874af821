// A free TCP port that stays held until it is used, so that no other job can take it in between.
//
//   ABSL_ASSIGN_OR_RETURN(auto port, dist::ReservedPort::Find());
//   setenv("MASTER_PORT", absl::StrCat(port.number()).c_str(), 1);
#ifndef BATON_DIST_PORT_H_
#define BATON_DIST_PORT_H_

#include <utility>

#include "absl/status/statusor.h"
#include "baton/dist/internal/sockets.h"

namespace baton::dist {

// While this object lives, the system does not give its port to a process that asks for any free
// port, and `Find` skips it. A server that names the port and sets SO_REUSEADDR, as c10d's store
// does, can still listen on it.
class ReservedPort {
 public:
  // Reserves any free port, or returns the system's error.
  static absl::StatusOr<ReservedPort> Find();
  // Reserves the lowest free port from `first` to `last` inclusive. Returns InvalidArgument if that
  // is not a range within 1 to 65535, and ResourceExhausted if no port in it is free.
  static absl::StatusOr<ReservedPort> Find(int first, int last);

  int number() const { return internal::LocalPort(socket_); }

 private:
  explicit ReservedPort(internal::Descriptor socket) : socket_(std::move(socket)) {}

  internal::Descriptor socket_;
};

}  // namespace baton::dist

#endif  // BATON_DIST_PORT_H_
