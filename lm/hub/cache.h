// One repository's part of huggingface_hub's cache:
//
//   models--ORG--NAME/blobs/ETAG                A file's contents.
//   models--ORG--NAME/snapshots/COMMIT/FILE     A relative link to its blob.
//   models--ORG--NAME/.no_exist/COMMIT/FILE     Empty: that commit has no such file.
//   models--ORG--NAME/refs/REVISION             The commit that a branch or tag last named.
//   .locks/models--ORG--NAME/ETAG.lock          Held while the blob is downloaded.
//
// Every name given to a `HubCache` must have passed its check in names.h.
#ifndef BATON_LM_HUB_CACHE_H_
#define BATON_LM_HUB_CACHE_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/base/file_lock.h"

namespace baton::lm::internal {

class HubCache {
 public:
  // The constructor writes nothing, so the cache may be read-only.
  HubCache(const std::filesystem::path& root, const std::string& repository);

  // Returns `revision` itself if it is a commit's hash, and otherwise the commit that was last
  // recorded for it, if any.
  std::optional<std::string> FindCommit(const std::string& revision) const;
  absl::Status RecordCommit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path Snapshot(const std::string& commit) const;
  bool HasFile(const std::string& commit, const std::string& file) const;
  absl::Status Link(const std::string& commit, const std::string& file,
                    const std::string& etag) const;

  bool IsAbsent(const std::string& commit, const std::string& file) const;
  absl::Status RecordAbsent(const std::string& commit, const std::string& file) const;

  std::filesystem::path Blob(const std::string& etag) const;
  bool HasBlob(const std::string& etag) const;
  // Takes the lock for downloading a blob. If another process holds it, waits if `wait` is true,
  // and otherwise returns `AlreadyExists`.
  absl::StatusOr<base::FileLock> LockBlob(const std::string& etag, bool wait) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_HUB_CACHE_H_
