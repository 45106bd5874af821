// A buffered file that takes its name only when it is complete.
#ifndef BATON_SERIALIZATION_WRITE_OUTPUT_H_
#define BATON_SERIALIZATION_WRITE_OUTPUT_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/base/files.h"

namespace baton::serialization::internal {

// Destroying an Output before `Commit` removes what was written, and leaves any earlier file in
// place.
class Output {
 public:
  // Creates the folders above `path`, if need be.
  static absl::StatusOr<Output> Create(const std::filesystem::path& path);

  absl::Status Append(std::string_view bytes);
  absl::Status Commit();

  int64_t size() const { return file_.size() + std::ssize(buffer_); }

 private:
  explicit Output(base::AtomicFile file) : file_(std::move(file)) {}

  absl::Status Flush();

  base::AtomicFile file_;
  std::string buffer_;
};

// Appends the lowest `width` bytes of `number`, least significant first.
inline void AppendLittleEndian(std::string& out, uint64_t number, int width) {
  for (int i = 0; i < width; ++i) out.push_back(static_cast<char>(number >> (8 * i)));
}

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_OUTPUT_H_
