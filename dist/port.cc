#include "baton/dist/port.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::dist {

absl::StatusOr<ReservedPort> ReservedPort::Find() {
  ABSL_ASSIGN_OR_RETURN(auto socket, internal::Bind("", 0, /*reuse=*/false));
  return ReservedPort(std::move(socket));
}

absl::StatusOr<ReservedPort> ReservedPort::Find(int first, int last) {
  if (first < 1 || last < first || last > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat(first, " to ", last, " is not a range of ports within 1 to 65535"));
  }
  for (int port = first; port <= last; ++port) {
    auto socket = internal::Bind("", port, /*reuse=*/false);
    if (socket.ok()) return ReservedPort(*std::move(socket));
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("no port from ", first, " to ", last, " is free"));
}

}  // namespace baton::dist
