#include "baton/lm/hub/cache.h"

#include <string_view>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "baton/base/files.h"
#include "baton/lm/hub/names.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

// False for a link whose target was deleted.
bool IsFile(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

absl::Status Write(const fs::path& path, std::string_view contents) {
  ABSL_RETURN_IF_ERROR(base::CreateFolders(path.parent_path()));
  return base::WriteFile(path, contents);
}

}  // namespace

HubCache::HubCache(const fs::path& root, const std::string& repository)
    : folder_(root / ("models--" + absl::StrReplaceAll(repository, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

std::optional<std::string> HubCache::FindCommit(const std::string& revision) const {
  if (IsSha1(revision)) return revision;
  std::string commit = base::ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsSha1(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status HubCache::RecordCommit(const std::string& revision, const std::string& commit) const {
  if (FindCommit(revision) == commit) return absl::OkStatus();
  return Write(folder_ / "refs" / revision, commit);
}

fs::path HubCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool HubCache::HasFile(const std::string& commit, const std::string& file) const {
  return IsFile(Snapshot(commit) / file);
}

absl::Status HubCache::Link(const std::string& commit, const std::string& file,
                            const std::string& etag) const {
  const fs::path link = Snapshot(commit) / file;
  const fs::path target = Blob(etag).lexically_relative(link.parent_path());
  ABSL_RETURN_IF_ERROR(base::CreateFolders(link.parent_path()));
  std::error_code error;
  fs::create_symlink(target, link, error);
  if (error == std::errc::file_exists && !IsFile(link)) {
    fs::remove(link, error);
    fs::create_symlink(target, link, error);
  }
  // Another process may have made the link first.
  if (!error || IsFile(link)) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(), "cannot make the symbolic link " + link.string());
}

bool HubCache::IsAbsent(const std::string& commit, const std::string& file) const {
  return IsFile(folder_ / ".no_exist" / commit / file);
}

absl::Status HubCache::RecordAbsent(const std::string& commit, const std::string& file) const {
  return Write(folder_ / ".no_exist" / commit / file, "");
}

fs::path HubCache::Blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

bool HubCache::HasBlob(const std::string& etag) const { return IsFile(Blob(etag)); }

absl::StatusOr<base::FileLock> HubCache::LockBlob(const std::string& etag, bool wait) const {
  ABSL_RETURN_IF_ERROR(base::CreateFolders(locks_));
  return base::FileLock::Acquire(locks_ / (etag + ".lock"), wait);
}

}  // namespace baton::lm::internal
