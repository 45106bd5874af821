#include "baton/loop/job/internal/run_folder.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/dist/coordination.h"

namespace baton::loop::internal {
namespace {

namespace fs = std::filesystem;

constexpr char kCheckpoints[] = "checkpoints";
constexpr char kPartialPrefix[] = ".partial-";

absl::StatusOr<fs::path> NewRun() {
  const fs::path runs = base::CallerPath("runs");
  ABSL_RETURN_IF_ERROR(base::CreateFolders(runs));
  const std::string time = absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
  fs::path path = runs / time;
  for (int twin = 2; !fs::create_directory(path); ++twin)
    path = runs / absl::StrCat(time, "-", twin);
  return path;
}

// For a folder that is no run's, or one whose checkpoints were removed.
absl::Status CheckNothingIsReplaced(const fs::path& folder) {
  for (const char* name :
       {"metrics.jsonl", "options.json", "plan.json", "profile.json", "trace.json"}) {
    if (fs::exists(folder / name)) {
      return absl::FailedPreconditionError(
          absl::StrCat("the job would replace ", (folder / name).string(),
                       ", and finds no run there to resume. Move it, or choose another folder"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RunFolder> RunFolder::Claim(const dist::Group& world, fs::path path) {
  RunFolder folder;
  folder.path_ = std::move(path);
  ABSL_RETURN_IF_ERROR(dist::Rejoin(
      world, world.rank() == 0 ? base::Catching([&] { return folder.Take(); }) : absl::OkStatus()));
  ABSL_ASSIGN_OR_RETURN(folder.path_, world.BroadcastBytes(folder.path_.string(), 0));
  std::error_code unseen;
  if (!fs::is_directory(folder.path_ / kCheckpoints, unseen)) {
    return absl::NotFoundError(absl::StrCat("this rank does not see ", folder.path_.string(),
                                            "; the run's folder must be on a shared file system"));
  }
  return folder;
}

absl::Status RunFolder::Take() {
  if (path_.empty()) {
    ABSL_ASSIGN_OR_RETURN(path_, NewRun());
  }
  path_ = fs::absolute(path_);
  // A copy of a run may lack the hidden file.
  if (!fs::is_directory(path_ / kCheckpoints) ||
      (!fs::exists(path_ / ".lock") && Steps().empty())) {
    ABSL_RETURN_IF_ERROR(CheckNothingIsReplaced(path_));
  }
  ABSL_RETURN_IF_ERROR(base::CreateFolders(path_ / kCheckpoints));
  // A job that was just killed may take a moment to let go.
  for (int tries = 20; !lock_; --tries) {
    auto lock = base::FileLock::Acquire(path_ / ".lock", /*wait=*/false);
    if (lock.ok()) {
      lock_.emplace(*std::move(lock));
    } else if (!absl::IsAlreadyExists(lock.status())) {
      return lock.status();
    } else if (tries == 0) {
      return absl::FailedPreconditionError(absl::StrCat("another job is using ", path_.string()));
    } else {
      absl::SleepFor(absl::Milliseconds(100));
    }
  }
  for (const auto& entry : fs::directory_iterator(path_ / kCheckpoints)) {
    if (absl::StartsWith(entry.path().filename().string(), kPartialPrefix)) fs::remove_all(entry);
  }
  return absl::OkStatus();
}

fs::path RunFolder::Checkpoint(int64_t step) const {
  return path_ / kCheckpoints / absl::StrCat("step-", step);
}

fs::path RunFolder::Partial(int64_t step) const {
  return path_ / kCheckpoints / absl::StrCat(kPartialPrefix, step);
}

std::vector<int64_t> RunFolder::Steps() const {
  std::vector<int64_t> steps;
  for (const auto& entry : fs::directory_iterator(path_ / kCheckpoints)) {
    int64_t step = 0;
    if (absl::SimpleAtoi(absl::StripPrefix(entry.path().filename().string(), "step-"), &step) &&
        step > 0 && entry.path() == Checkpoint(step)) {
      steps.push_back(step);
    }
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

absl::Status RunFolder::Publish(int64_t step, int keep) const {
  ABSL_RETURN_IF_ERROR(base::RenameDurably(Partial(step), Checkpoint(step)));
  const std::vector<int64_t> steps = Steps();
  for (size_t i = keep; i < steps.size(); ++i) {
    // It loses its name before its files, so that no folder of that name is ever incomplete.
    ABSL_RETURN_IF_ERROR(base::RenameDurably(Checkpoint(steps[i]), Partial(steps[i])));
    fs::remove_all(Partial(steps[i]));
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> RunFolder::SetAside(int64_t step) const {
  fs::path aside = path_ / kCheckpoints / absl::StrCat("damaged-", step);
  while (fs::exists(aside)) aside += "-again";
  ABSL_RETURN_IF_ERROR(base::RenameDurably(Checkpoint(step), aside));
  return aside;
}

}  // namespace baton::loop::internal
