// The names in a run's folder, and the order of changes that keeps its checkpoints whole.
#ifndef BATON_LOOP_JOB_INTERNAL_RUN_FOLDER_H_
#define BATON_LOOP_JOB_INTERNAL_RUN_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/base/file_lock.h"
#include "baton/dist/group.h"

namespace baton::loop::internal {

// Every rank has one, and only rank 0 changes the folder through it. Methods may throw
// `std::filesystem::filesystem_error`.
class RunFolder {
 public:
  // Creates and locks `path`, or a new folder under "runs" if `path` is empty, and cleans up what a
  // killed job left half done. Refuses a folder that holds no run, but does hold a file that a job
  // would overwrite. Every rank must call this.
  static absl::StatusOr<RunFolder> Claim(const dist::Group& world, std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path Checkpoint(int64_t step) const;
  // Where the checkpoint is written before it is published.
  std::filesystem::path Partial(int64_t step) const;

  // Returns the steps that have a checkpoint, newest first.
  std::vector<int64_t> Steps() const;

  // Durably renames `Partial(step)` to `Checkpoint(step)`, in place of an earlier save of the same
  // step. Only then does it remove all checkpoints but the newest `keep` and that of step `best`.
  absl::Status Publish(int64_t step, int keep, int64_t best) const;

  // Removes the checkpoints of later steps, the newest first.
  absl::Status RemoveAfter(int64_t step) const;

  // Moves a damaged checkpoint to a name that is never read, and returns the new path.
  absl::StatusOr<std::filesystem::path> SetAside(int64_t step) const;

 private:
  absl::Status Take();
  absl::Status Remove(int64_t step) const;

  std::filesystem::path path_;
  std::optional<base::FileLock> lock_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_RUN_FOLDER_H_
