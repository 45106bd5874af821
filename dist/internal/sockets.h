// The few TCP calls that starting and watching a job need. Training data never passes through here.
#ifndef BATON_DIST_INTERNAL_SOCKETS_H_
#define BATON_DIST_INTERNAL_SOCKETS_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton::dist::internal {

inline constexpr char kLoopback[] = "127.0.0.1";

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

// Binds `port` (0 for any) on the numeric `address` (empty for all). With `reuse` it succeeds on a
// port that is reserved or was lately closed.
absl::StatusOr<Descriptor> Bind(const std::string& address, int port, bool reuse);
absl::StatusOr<Descriptor> Listen(const std::string& address, int port);

// Retries until `timeout`, since the other side may not have started yet.
absl::StatusOr<Descriptor> Connect(const std::string& host, int port, absl::Duration timeout);

// Makes the connection fail once its peer has been unreachable for about `timeout`.
void KeepAlive(const Descriptor& socket, absl::Duration timeout);

int LocalPort(const Descriptor& socket);
std::string LocalAddress(const Descriptor& socket);

// The address of the interface through which this machine reaches `host`. Sends nothing.
absl::StatusOr<std::string> AddressTowards(const std::string& host);

bool IsLoopback(std::string_view address);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_SOCKETS_H_
