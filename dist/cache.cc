#include "baton/dist/cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <string>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/errors.h"
#include "baton/base/file_lock.h"
#include "baton/base/files.h"
#include "baton/dist/internal/environment.h"
#include "baton/dist/internal/sockets.h"

namespace baton::dist {
namespace {

namespace fs = std::filesystem;

// A temporary folder for this process alone, which is removed when the process exits.
class PrivateFolder {
 public:
  PrivateFolder() {
    std::string name = fs::temp_directory_path() / "baton-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), name);
    path_ = name;
    const auto env = internal::ReadEnvironment();
    if (env.ok() && env->size > 1 && env->rank == 0) {
      std::cerr << "Warning: there is no cache folder, so every rank builds its own copy of what "
                   "they could share. Set BATON_CACHE.\n";
    }
  }
  ~PrivateFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Flushes every file in `folder` to disk, so that after a power cut an entry's name cannot lead to
// data that was never written.
absl::Status SyncTree(const fs::path& folder) {
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const internal::Descriptor file(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
    if (fsync(file.get()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot write " + entry.path().string());
    }
  }
  return absl::OkStatus();
}

uint64_t SizeOfTree(const fs::path& path) {
  if (!fs::is_directory(path)) return fs::is_regular_file(path) ? fs::file_size(path) : 0;
  uint64_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(path)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

// Whether `entry` has an artifact that is no smaller than its recorded size. An interrupted copy of
// the cache can leave a smaller one. An entry that records no size counts as whole.
bool IsWhole(const fs::path& entry) {
  std::error_code absent;
  if (!fs::exists(entry / "artifact", absent)) return false;
  uint64_t recorded = 0;
  if (!absl::SimpleAtoi(base::ReadFile(entry / "size").value_or(""), &recorded)) return true;
  // Another process may be removing it, to build it again.
  return base::Catching(
             [&] { return absl::StatusOr<bool>(SizeOfTree(entry / "artifact") >= recorded); })
      .value_or(false);
}

// Makes `entry`, a folder that holds the key and the artifact, unless another process has.
absl::Status Build(const fs::path& entry, std::string_view key,
                   absl::FunctionRef<absl::Status(const fs::path&)> build) {
  ABSL_RETURN_IF_ERROR(base::CreateFolders(entry.parent_path()));
  const std::string lock_file = entry.string() + ".lock";
  ABSL_ASSIGN_OR_RETURN(const auto lock, base::FileLock::Acquire(lock_file));
  const absl::Cleanup remove_lock_file = [&] { unlink(lock_file.c_str()); };
  if (IsWhole(entry)) return absl::OkStatus();

  const fs::path partial = entry.string() + ".partial";
  fs::remove_all(partial);
  fs::remove_all(entry);
  const absl::Cleanup remove_partial = [&] {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
  };
  ABSL_RETURN_IF_ERROR(base::CreateFolders(partial));
  ABSL_RETURN_IF_ERROR(base::WriteFile(partial / "key", key));
  ABSL_RETURN_IF_ERROR(build(partial / "artifact"));
  if (!fs::exists(partial / "artifact")) {
    return absl::FailedPreconditionError("the builder of a cached artifact wrote nothing");
  }
  ABSL_RETURN_IF_ERROR(
      base::WriteFile(partial / "size", absl::StrCat(SizeOfTree(partial / "artifact"))));
  ABSL_RETURN_IF_ERROR(SyncTree(partial));
  return base::RenameDurably(partial, entry);
}

}  // namespace

fs::path DefaultCacheFolder() {
  using internal::ProcessVariable;
  if (const auto own = ProcessVariable("BATON_CACHE")) return fs::path(*own) / "artifacts";
  if (const auto xdg = ProcessVariable("XDG_CACHE_HOME")) return fs::path(*xdg) / "baton/artifacts";
  if (const auto home = ProcessVariable("HOME")) return fs::path(*home) / ".cache/baton/artifacts";
  return {};
}

absl::StatusOr<fs::path> Cached(std::string_view key,
                                absl::FunctionRef<absl::Status(const fs::path&)> build,
                                const fs::path& folder) {
  return base::Catching([&]() -> absl::StatusOr<fs::path> {
    if (folder.empty()) {
      static const PrivateFolder kOwn;
      return Cached(key, build, kOwn.path());
    }
    // Keys with the same checksum take successive slots.
    const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(key));
    for (int slot = 0;; ++slot) {
      const fs::path entry = folder / absl::StrFormat("%08x-%d", checksum, slot);
      if (!IsWhole(entry)) {
        ABSL_RETURN_IF_ERROR(Build(entry, key, build));
      }
      const auto stored = base::ReadFile(entry / "key");
      if (stored.ok() && *stored == key) return entry / "artifact";
      if (!stored.ok() && !absl::IsNotFound(stored.status())) return stored.status();
    }
  });
}

}  // namespace baton::dist
