#include "baton/dist/internal/notices.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace baton::dist::internal {
namespace {

constexpr uint32_t kLongestText = 1 << 14;

struct Header {
  int32_t kind;
  int32_t number;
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

void Send(const Descriptor& socket, const Notice& notice) {
  const Header header = {notice.kind, notice.number,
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
                std::string(header.size, '\0')};
  if (!ReceiveExactly(socket, notice.text.data(), header.size)) return std::nullopt;
  return notice;
}

}  // namespace baton::dist::internal
