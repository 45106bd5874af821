// A lock between processes. The kernel releases it when its holder dies, so it is never stale.
#ifndef BATON_BASE_FILE_LOCK_H_
#define BATON_BASE_FILE_LOCK_H_

#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"

namespace baton::base {

class FileLock {
 public:
  // Takes an exclusive lock on `path`, creating the file if need be. If another holds the lock,
  // blocks, or without `wait` returns AlreadyExists. The holder may remove the file, as the last
  // thing that it does under the lock.
  static absl::StatusOr<FileLock> Acquire(const std::filesystem::path& path, bool wait = true);

  FileLock(FileLock&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileLock& operator=(FileLock&&) = delete;
  ~FileLock();

 private:
  explicit FileLock(int fd) : fd_(fd) {}

  int fd_;
};

}  // namespace baton::base

#endif  // BATON_BASE_FILE_LOCK_H_
