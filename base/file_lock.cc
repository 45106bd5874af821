#include "baton/base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

namespace baton::base {

absl::StatusOr<FileLock> FileLock::Acquire(const std::filesystem::path& path, bool wait) {
  FileLock lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.fd_ < 0) return absl::ErrnoToStatus(errno, "cannot write " + path.string());
  while (flock(lock.fd_, LOCK_EX | (wait ? 0 : LOCK_NB)) != 0) {
    if (errno == EWOULDBLOCK) return absl::AlreadyExistsError(path.string() + " is locked");
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot lock " + path.string());
  }
  return lock;
}

FileLock::~FileLock() {
  if (fd_ >= 0) close(fd_);
}

}  // namespace baton::base
