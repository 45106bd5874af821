// A file as read-only memory, which the ranks of one machine share and the kernel pages in.
//
//   ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
//   Count(file->bytes());
#ifndef BATON_EXAMPLES_GPT_MAPPED_FILE_H_
#define BATON_EXAMPLES_GPT_MAPPED_FILE_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gpt {

class MappedFile {
 public:
  // Refuses a pipe or a device, without waiting for it.
  static absl::StatusOr<std::shared_ptr<const MappedFile>> Open(const std::filesystem::path& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  // Lets the pages of a page-aligned part of `bytes` leave this process's memory. They come back if
  // read.
  static void Release(std::string_view part);

  // Text that differs for another file, and once this one is written to.
  const std::string& version() const { return version_; }

  // Fails if the file has been cut short, after which reading `bytes` would end the process.
  absl::Status CheckIntact() const;

 private:
  MappedFile(std::filesystem::path path, int fd) : path_(std::move(path)), fd_(fd) {}

  std::filesystem::path path_;
  int fd_;
  std::string_view bytes_;
  std::string version_;
};

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_MAPPED_FILE_H_
