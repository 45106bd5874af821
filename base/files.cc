#include "baton/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::base {
namespace {

absl::Status Failed(std::string_view verb, const std::filesystem::path& path, int error = errno) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb, " ", path.string()));
}

// Returns the path that the symbolic links at `path` lead to, whether or not a file is there.
std::filesystem::path FollowLinks(std::filesystem::path path) {
  while (true) {
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, no_link);
    if (no_link) return path;
    path = path.parent_path() / target;
  }
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return Failed("read", path);
  const absl::Cleanup closer = [fd] { close(fd); };
  std::string contents;
  std::array<char, 1 << 16> block;
  while (const ssize_t count = read(fd, block.data(), block.size())) {
    if (count > 0) {
      contents.append(block.data(), count);
    } else if (errno != EINTR) {
      return Failed("read", path);
    }
  }
  return contents;
}

absl::Status CreateFolders(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? Failed("create the folder", path, error.value()) : absl::OkStatus();
}

absl::Status RenameDurably(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) return Failed("write", to);
  const std::filesystem::path folder = to.has_parent_path() ? to.parent_path() : ".";
  const int fd = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return Failed("open", folder);
  const absl::Cleanup closer = [fd] { close(fd); };
  // Some network file systems cannot sync a folder.
  return fsync(fd) == 0 || errno == EINVAL ? absl::OkStatus() : Failed("sync", folder);
}

absl::Status WriteAll(int fd, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno != EINTR) {
      return Failed("write", path);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::filesystem::path& path) {
  static std::atomic<int> serial = 0;
  struct stat earlier = {};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  if (!exists && errno != ENOENT) return Failed("write", path);
  if (exists && !S_ISREG(earlier.st_mode)) {
    const int fd = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (fd < 0) return Failed("write", path);
    return AtomicFile(path, /*temporary=*/{}, fd);
  }
  const std::filesystem::path target = FollowLinks(path);
  while (true) {
    // The name leaves out `path`'s own, which may already be as long as a name can be.
    std::filesystem::path temporary =
        target.parent_path() / absl::StrCat(".baton-", getpid(), "-", serial++, ".tmp");
    const int fd = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0) {
      if (exists) fchmod(fd, earlier.st_mode & 0777);  // Some file systems have no permissions.
      return AtomicFile(target, std::move(temporary), fd);
    }
    if (errno != EEXIST) return Failed("write", path);
  }
}

AtomicFile::AtomicFile(std::filesystem::path path, std::filesystem::path temporary, int fd)
    : path_(std::move(path)), temporary_(std::move(temporary)), fd_(fd) {}

AtomicFile::AtomicFile(AtomicFile&& other) noexcept
    : path_(std::move(other.path_)),
      temporary_(std::move(other.temporary_)),
      fd_(std::exchange(other.fd_, -1)),
      size_(other.size_) {}

AtomicFile::~AtomicFile() {
  if (fd_ < 0) return;
  close(fd_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status AtomicFile::Append(std::string_view bytes) {
  size_ += std::ssize(bytes);
  return WriteAll(fd_, bytes, path_);
}

absl::Status AtomicFile::Commit() {
  if (!temporary_.empty()) {
    if (fsync(fd_) != 0) return Failed("write", path_);
    ABSL_RETURN_IF_ERROR(RenameDurably(temporary_, path_));
  }
  close(std::exchange(fd_, -1));
  return absl::OkStatus();
}

absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents) {
  ABSL_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  ABSL_RETURN_IF_ERROR(file.Append(contents));
  return file.Commit();
}

}  // namespace baton::base
