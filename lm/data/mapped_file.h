// A file as read-only memory, which the ranks of one machine share and the kernel pages in.
//
//   ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
//   Count(file->bytes());
#ifndef BATON_LM_DATA_MAPPED_FILE_H_
#define BATON_LM_DATA_MAPPED_FILE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::lm::internal {

// Keeps no file descriptor open, so a folder may have more shards than a process may have open
// files.
class MappedFile {
 public:
  // Maps the file at `path`. Returns `InvalidArgument` for a pipe or a device, without blocking on
  // it.
  static absl::StatusOr<std::shared_ptr<const MappedFile>> Open(const std::filesystem::path& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }

  template <typename T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

  // Lets the pages before byte `end` leave this process's memory, a megabyte at a time. It is meant
  // for a caller that reads from front to back. The pages come back if they are read again.
  void Release(size_t end) const;

  // A string for cache keys, which identifies the file as it was when opened. It differs for
  // another file, and for this file after a write.
  const std::string& version() const { return version_; }

  // Returns `DataLoss` if the file has been written to or truncated since it was opened. Reading
  // `bytes` past the end of a truncated file would kill the process.
  absl::Status CheckIntact() const;

 private:
  explicit MappedFile(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
  uint64_t inode_ = 0;
  std::pair<int64_t, int64_t> modified_;  // In seconds and nanoseconds.
  std::string_view bytes_;
  std::string version_;
  mutable std::atomic<size_t> released_ = 0;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_MAPPED_FILE_H_
