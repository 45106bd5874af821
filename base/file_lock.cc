#include "baton/base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace baton::base {
namespace {

// A lock on a file that its last holder removed keeps nobody out. NFS reports that as ESTALE.
bool WasRemoved(int fd, const std::filesystem::path& path) {
  struct stat held = {};
  struct stat named = {};
  if (fstat(fd, &held) != 0 || stat(path.c_str(), &named) != 0) {
    return errno == ENOENT || errno == ESTALE;
  }
  return named.st_ino != held.st_ino;
}

}  // namespace

absl::StatusOr<FileLock> FileLock::Acquire(const std::filesystem::path& path, bool wait) {
  FileLock lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.fd_ < 0) return absl::ErrnoToStatus(errno, "cannot write " + path.string());
  while (flock(lock.fd_, LOCK_EX | (wait ? 0 : LOCK_NB)) != 0) {
    if (errno == EWOULDBLOCK) return absl::AlreadyExistsError(path.string() + " is locked");
    if (errno == ESTALE && WasRemoved(lock.fd_, path)) break;
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot lock " + path.string());
  }
  if (!WasRemoved(lock.fd_, path)) return lock;
  close(std::exchange(lock.fd_, -1));
  return Acquire(path, wait);
}

FileLock::~FileLock() {
  if (fd_ >= 0) close(fd_);
}

}  // namespace baton::base
