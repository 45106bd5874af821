#include "baton/loop/job/internal/run_folder.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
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
// An earlier save of a step has this prefix while a later one takes its place.
constexpr char kReplacedPrefix[] = ".replaced-";

absl::StatusOr<fs::path> NewRun() {
  const fs::path runs = base::CallerPath("runs");
  ABSL_RETURN_IF_ERROR(base::CreateFolders(runs));
  const std::string time = absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
  fs::path path = runs / time;
  for (int twin = 2; !fs::create_directory(path); ++twin)
    path = runs / absl::StrCat(time, "-", twin);
  return path;
}

// Fails if the job would overwrite a file. For a folder that holds no run, or whose checkpoints
// were removed.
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
  for (const auto& entry :
       std::vector<fs::path>(fs::directory_iterator(path_ / kCheckpoints), {})) {
    const std::string name = entry.filename();
    const fs::path original = entry.parent_path() / absl::StripPrefix(name, kReplacedPrefix);
    if (!fs::exists(original) && name.starts_with(kReplacedPrefix)) {
      ABSL_RETURN_IF_ERROR(base::RenameDurably(entry, original));
    } else if (name.starts_with(kPartialPrefix) || name.starts_with(kReplacedPrefix)) {
      fs::remove_all(entry);
    }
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

absl::Status RunFolder::Publish(int64_t step, int keep, int64_t best) const {
  const fs::path replaced = path_ / kCheckpoints / absl::StrCat(kReplacedPrefix, "step-", step);
  if (fs::exists(Checkpoint(step))) {
    ABSL_RETURN_IF_ERROR(base::RenameDurably(Checkpoint(step), replaced));
  }
  ABSL_RETURN_IF_ERROR(base::RenameDurably(Partial(step), Checkpoint(step)));
  fs::remove_all(replaced);
  const std::vector<int64_t> steps = Steps();
  for (size_t i = keep; i < steps.size(); ++i) {
    if (steps[i] == best) continue;
    ABSL_RETURN_IF_ERROR(Remove(steps[i]));
  }
  return absl::OkStatus();
}

absl::Status RunFolder::RemoveAfter(int64_t step) const {
  for (const int64_t later : Steps()) {
    if (later <= step) break;
    ABSL_RETURN_IF_ERROR(Remove(later));
  }
  return absl::OkStatus();
}

// A checkpoint loses its name before its files, so that no folder of that name is ever incomplete.
absl::Status RunFolder::Remove(int64_t step) const {
  ABSL_RETURN_IF_ERROR(base::RenameDurably(Checkpoint(step), Partial(step)));
  fs::remove_all(Partial(step));
  return absl::OkStatus();
}

absl::StatusOr<fs::path> RunFolder::SetAside(int64_t step) const {
  fs::path aside = path_ / kCheckpoints / absl::StrCat("damaged-", step);
  while (fs::exists(aside)) aside += "-again";
  ABSL_RETURN_IF_ERROR(base::RenameDurably(Checkpoint(step), aside));
  return aside;
}

}  // namespace baton::loop::internal
