// Writing a file of fixed-size values, which `MappedFile::as` reads back.
//
//   ABSL_ASSIGN_OR_RETURN(ArrayFile file, ArrayFile::Create(path));
//   for (const int64_t offset : offsets) file.Add(offset);
//   return file.Commit();
#ifndef BATON_LM_DATA_ARRAY_FILE_H_
#define BATON_LM_DATA_ARRAY_FILE_H_

#include <bit>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "baton/base/files.h"

namespace baton::lm::internal {

static_assert(std::endian::native == std::endian::little);

class ArrayFile {
 public:
  static absl::StatusOr<ArrayFile> Create(const std::filesystem::path& path) {
    ABSL_ASSIGN_OR_RETURN(base::AtomicFile file, base::AtomicFile::Create(path));
    return ArrayFile(std::move(file));
  }

  // Appends the first `width` bytes of `value`. For an integer these are the least significant.
  template <typename T>
  void Add(const T& value, size_t width = sizeof(T)) {
    AddBytes({reinterpret_cast<const char*>(&value), width});
  }

  void AddBytes(std::string_view bytes) {
    buffer_.append(bytes);
    if (buffer_.size() >= size_t{1} << 20) Flush();
  }

  // The first error in writing so far.
  const absl::Status& status() const { return status_; }

  absl::Status Commit() {
    Flush();
    return status_.ok() ? file_.Commit() : status_;
  }

 private:
  explicit ArrayFile(base::AtomicFile file) : file_(std::move(file)) {}

  void Flush() {
    if (status_.ok()) status_ = file_.Append(buffer_);
    buffer_.clear();
  }

  base::AtomicFile file_;
  std::string buffer_;
  absl::Status status_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_ARRAY_FILE_H_
