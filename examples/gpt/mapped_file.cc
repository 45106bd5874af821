#include "baton/examples/gpt/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"

namespace gpt {

absl::StatusOr<std::shared_ptr<const MappedFile>> MappedFile::Open(
    const std::filesystem::path& path) {
  const auto failure = [&] {
    const int error = errno;
    return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", path.string()));
  };
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return failure();
  std::shared_ptr<MappedFile> file(new MappedFile(path, fd));
  struct stat info = {};
  if (fstat(fd, &info) != 0) return failure();
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), " is a pipe or a device, and every rank must be able to read the data many ",
        "times. Save it to a file first"));
  }
  if (info.st_size > 0) {
    const void* data = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED) return failure();
    file->bytes_ = {static_cast<const char*>(data), static_cast<size_t>(info.st_size)};
  }
  file->version_ = absl::StrCat(std::filesystem::absolute(path).lexically_normal().string(), " ",
                                info.st_ino, " ", info.st_size, " ", info.st_ctim.tv_sec, " ",
                                info.st_ctim.tv_nsec, " ", info.st_mtim.tv_sec);
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  close(fd_);
}

void MappedFile::Release(std::string_view part) {
  madvise(const_cast<char*>(part.data()), part.size(), MADV_DONTNEED);
}

absl::Status MappedFile::CheckIntact() const {
  struct stat info = {};
  if (fstat(fd_, &info) == 0 && info.st_size >= std::ssize(bytes_)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(path_.string(), " was cut short while in use"));
}

}  // namespace gpt
