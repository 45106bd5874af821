#include "baton/dist/internal/notices.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"

namespace baton::dist::internal {
namespace {

constexpr uint32_t kLongestText = 1 << 14;

struct Header {
  int32_t kind;
  int32_t number;
  int32_t origin;
  uint32_t size;
};

bool ReceiveExactly(const Descriptor& socket, void* data, size_t size) {
  for (char* at = static_cast<char*>(data); size > 0;) {
    const ssize_t count = recv(socket.get(), at, size, 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    at += count;
    size -= count;
  }
  return true;
}

}  // namespace

absl::Duration PingInterval(absl::Duration timeout) {
  return std::clamp(timeout / 8, absl::Milliseconds(100), absl::Seconds(5));
}

std::string SilenceOf(int rank, absl::Duration timeout) {
  return absl::StrCat("a wait for the other ranks timed out after ", absl::FormatDuration(timeout),
                      "; rank ", rank, " does not answer: it is stopped, or its link is cut");
}

void Send(const Descriptor& socket, const Notice& notice) {
  const Header header = {notice.kind, notice.number, notice.origin,
                         static_cast<uint32_t>(std::min<size_t>(notice.text.size(), kLongestText))};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  bytes.append(notice.text, 0, header.size);
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<Notice> Receive(const Descriptor& socket) {
  Header header = {};
  if (!ReceiveExactly(socket, &header, sizeof header) || header.kind < 0 ||
      header.kind > Notice::kDone || header.size > kLongestText) {
    return std::nullopt;
  }
  Notice notice{static_cast<Notice::Kind>(header.kind), header.number,
                std::string(header.size, '\0'), header.origin};
  if (!ReceiveExactly(socket, notice.text.data(), header.size)) return std::nullopt;
  return notice;
}

}  // namespace baton::dist::internal
