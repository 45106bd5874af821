#include "baton/lm/data/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace baton::lm::internal {

absl::StatusOr<std::shared_ptr<const MappedFile>> MappedFile::Open(
    const std::filesystem::path& path) {
  const auto failure = [&] {
    const int error = errno;
    return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", path.string()));
  };
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return failure();
  const absl::Cleanup closer = [fd] { close(fd); };
  struct stat info = {};
  if (fstat(fd, &info) != 0) return failure();
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), " is a pipe or a device, and every rank must be able to read the data many ",
        "times. Save it to a file first"));
  }
  std::shared_ptr<MappedFile> file(new MappedFile(path));
  if (info.st_size > 0) {
    const void* data = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED) return failure();
    file->bytes_ = {static_cast<const char*>(data), static_cast<size_t>(info.st_size)};
  }
  file->inode_ = info.st_ino;
  file->modified_ = {info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
  file->version_ = absl::StrCat(std::filesystem::absolute(path).lexically_normal().string(), " ",
                                info.st_ino, " ", info.st_size, " ", info.st_ctim.tv_sec, " ",
                                info.st_ctim.tv_nsec, " ", info.st_mtim.tv_sec);
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::Release(size_t end) const {
  constexpr size_t kStep = size_t{1} << 20;
  end = end < bytes_.size() ? end / kStep * kStep : bytes_.size();
  size_t begin = released_.exchange(end);
  if (begin == end) return;
  // An earlier `end` than the last means a new pass. A read also maps some pages before its own.
  begin = begin > end ? 0 : begin - std::min(begin, 2 * kStep);
  madvise(const_cast<char*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

absl::Status MappedFile::CheckIntact() const {
  // A file that was deleted or replaced stays whole for as long as it is mapped.
  struct stat info = {};
  if (stat(path_.c_str(), &info) != 0 || info.st_ino != inode_) return absl::OkStatus();
  if (info.st_size < std::ssize(bytes_)) {
    return absl::DataLossError(absl::StrCat(path_.string(), " was cut short while in use"));
  }
  if (modified_ == std::pair(info.st_mtim.tv_sec, info.st_mtim.tv_nsec)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(path_.string(), " was changed while in use"));
}

}  // namespace baton::lm::internal
