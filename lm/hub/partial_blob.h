// A file while it is downloaded. It takes its final name only when its hash is right, and until
// then it stays beside that name as NAME.incomplete, for a later download to continue.
//
//   ABSL_ASSIGN_OR_RETURN(PartialBlob blob, PartialBlob::Open(blobs / etag));
//   ABSL_RETURN_IF_ERROR(blob.Append(BytesFrom(blob.size())));
//   ABSL_RETURN_IF_ERROR(blob.Commit(etag));
#ifndef BATON_LM_HUB_PARTIAL_BLOB_H_
#define BATON_LM_HUB_PARTIAL_BLOB_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::lm::internal {

class PartialBlob {
 public:
  // Opens or creates the partial file for `destination`. The caller must hold the blob's lock.
  static absl::StatusOr<PartialBlob> Open(const std::filesystem::path& destination);

  PartialBlob(PartialBlob&& other) noexcept;
  PartialBlob& operator=(PartialBlob&&) = delete;
  ~PartialBlob();

  absl::Status Append(std::string_view bytes);
  absl::Status Clear();

  // Gives the file its final name if its hash is `etag`, which is the contents' SHA-256, or their
  // SHA-1 as a Git blob. Otherwise empties the file and returns `DataLoss`.
  absl::Status Commit(std::string_view etag);

  int64_t size() const { return size_; }

 private:
  explicit PartialBlob(const std::filesystem::path& destination);

  absl::StatusOr<std::string> Hash(bool as_git_blob) const;

  std::filesystem::path destination_;
  std::filesystem::path path_;
  int fd_ = -1;
  int64_t size_ = 0;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_PARTIAL_BLOB_H_
