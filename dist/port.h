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

// While this lives, the system gives the port to nobody who asks for any free one, and `Find` skips
// it. A server that names it and sets SO_REUSEADDR, as c10d's store does, can listen on it.
class ReservedPort {
 public:
  // Any free port, or one from `first` to `last` inclusive.
  static absl::StatusOr<ReservedPort> Find();
  static absl::StatusOr<ReservedPort> Find(int first, int last);

  int number() const { return internal::LocalPort(socket_); }

 private:
  explicit ReservedPort(internal::Descriptor socket) : socket_(std::move(socket)) {}

  internal::Descriptor socket_;
};

}  // namespace baton::dist

#endif  // BATON_DIST_PORT_H_
