#include "baton/dist/internal/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace baton::dist::internal {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Addresses> Resolve(const std::string& host, int port) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &found)) {
    return absl::NotFoundError(
        absl::StrCat("cannot resolve the host '", host, "': ", gai_strerror(error)));
  }
  return Addresses(found, freeaddrinfo);
}

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

std::pair<std::string, int> LocalEnd(const Descriptor& socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof address;
  std::array<char, NI_MAXHOST> host = {};
  std::array<char, NI_MAXSERV> port = {'0'};
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  getnameinfo(reinterpret_cast<sockaddr*>(&address), size, host.data(), host.size(), port.data(),
              port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<Descriptor> Bind(const std::string& address, int port, bool reuse) {
  const bool has_ipv6 = Descriptor(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)).get() >= 0;
  const std::string all = has_ipv6 ? "::" : "0.0.0.0";
  ABSL_ASSIGN_OR_RETURN(const Addresses found, Resolve(address.empty() ? all : address, port));
  Descriptor bound(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (found->ai_family == AF_INET6) SetOption(bound, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  SetOption(bound, SOL_SOCKET, SO_REUSEADDR, reuse ? 1 : 0);
  if (bind(bound.get(), found->ai_addr, found->ai_addrlen) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot use port ", port));
  }
  // Whoever is given the port may now bind it too, and listen.
  SetOption(bound, SOL_SOCKET, SO_REUSEADDR, 1);
  return bound;
}

absl::StatusOr<Descriptor> Listen(const std::string& address, int port) {
  ABSL_ASSIGN_OR_RETURN(Descriptor bound, Bind(address, port, /*reuse=*/true));
  if (listen(bound.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot use port ", port));
  }
  return bound;
}

absl::StatusOr<Descriptor> Connect(const std::string& host, int port, absl::Duration timeout) {
  ABSL_ASSIGN_OR_RETURN(const Addresses found, Resolve(host, port));
  const absl::Time deadline = absl::Now() + timeout;
  absl::Duration pause = absl::Milliseconds(2);
  int error = 0;
  do {
    for (const addrinfo* at = found.get(); at != nullptr; at = at->ai_next) {
      Descriptor connection(socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      const timeval limit = absl::ToTimeval(std::min(timeout, absl::Seconds(5)));
      setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
      if (connect(connection.get(), at->ai_addr, at->ai_addrlen) == 0) return connection;
      error = errno;
    }
    absl::SleepFor(pause);
    pause = std::min(pause * 1.5, absl::Milliseconds(500));
  } while (absl::Now() < deadline);
  return absl::ErrnoToStatus(error, absl::StrCat("nothing answered at ", host, " port ", port,
                                                 " within ", absl::FormatDuration(timeout)));
}

void KeepAlive(const Descriptor& socket, absl::Duration timeout) {
  constexpr int kProbes = 3;
  const int seconds = std::clamp<int64_t>(absl::ToInt64Seconds(timeout) / kProbes + 1, 1, 3600);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, kProbes);
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
}

int LocalPort(const Descriptor& socket) { return LocalEnd(socket).second; }

std::string LocalAddress(const Descriptor& socket) { return LocalEnd(socket).first; }

absl::StatusOr<std::string> AddressTowards(const std::string& host) {
  // Connecting a datagram socket only chooses its route, so any port will do.
  ABSL_ASSIGN_OR_RETURN(const Addresses found, Resolve(host, /*port=*/1));
  const Descriptor route(socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(route.get(), found->ai_addr, found->ai_addrlen) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("there is no route to ", host));
  }
  return LocalAddress(route);
}

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address == "::1";
}

}  // namespace baton::dist::internal
