// Reading whole files, and replacing them so that a crash or a full disk leaves the earlier one.
// Every error names the file and the cause.
#ifndef BATON_BASE_FILES_H_
#define BATON_BASE_FILES_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::base {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Creates `path` and its parents, unless they exist.
absl::Status CreateFolders(const std::filesystem::path& path);

// Renames a file or folder, and returns once the new name would survive a power cut.
absl::Status RenameDurably(const std::filesystem::path& from, const std::filesystem::path& to);

// Writes all of `bytes` to the descriptor `fd`. `path` only names the file in errors.
absl::Status WriteAll(int fd, std::string_view bytes, const std::filesystem::path& path);

// A file that is written under a temporary name, and takes its real one only in `Commit`.
// Destroying it earlier removes what was written. As when a file is written in place, links are
// followed and an earlier file's permissions stay. A pipe or a device is written directly.
class AtomicFile {
 public:
  static absl::StatusOr<AtomicFile> Create(const std::filesystem::path& path);

  AtomicFile(AtomicFile&& other) noexcept;
  AtomicFile& operator=(AtomicFile&&) = delete;
  ~AtomicFile();

  // Writes `bytes` at the end of the file. Not buffered: each call is a system call.
  absl::Status Append(std::string_view bytes);
  // Syncs the file to disk, gives it its real name and closes it.
  absl::Status Commit();

  int64_t size() const { return size_; }

 private:
  AtomicFile(std::filesystem::path path, std::filesystem::path temporary, int fd);

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // Empty for a pipe or a device.
  int fd_;
  int64_t size_ = 0;
};

// Replaces `path` through an `AtomicFile`.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents);

}  // namespace baton::base

#endif  // BATON_BASE_FILES_H_
