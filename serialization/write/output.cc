#include "baton/serialization/write/output.h"

#include <cstddef>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::serialization::internal {
namespace {

constexpr size_t kBufferBytes = 256 << 10;

}  // namespace

absl::StatusOr<Output> Output::Create(const std::filesystem::path& path) {
  // Only an ordinary file can be replaced atomically.
  std::error_code ignored;
  const std::filesystem::file_status existing = std::filesystem::status(path, ignored);
  if (!path.has_filename() || (exists(existing) && !is_regular_file(existing))) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot write ", path.string(), ": it is not the name of an ordinary file"));
  }
  if (path.has_parent_path()) {
    ABSL_RETURN_IF_ERROR(base::CreateFolders(path.parent_path()));
  }
  ABSL_ASSIGN_OR_RETURN(base::AtomicFile file, base::AtomicFile::Create(path));
  return Output(std::move(file));
}

absl::Status Output::Append(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kBufferBytes) {
    ABSL_RETURN_IF_ERROR(Flush());
  }
  if (bytes.size() >= kBufferBytes) return file_.Append(bytes);
  buffer_.append(bytes);
  return absl::OkStatus();
}

absl::Status Output::Commit() {
  ABSL_RETURN_IF_ERROR(Flush());
  return file_.Commit();
}

absl::Status Output::Flush() {
  absl::Status status = file_.Append(buffer_);
  buffer_.clear();
  return status;
}

}  // namespace baton::serialization::internal
