#include "baton/kernels/threads.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_split.h"
#include "baton/base/affinity.h"
#include "baton/base/files.h"
#include "baton/kernels/internal/parallel.h"

namespace baton::kernels {
namespace {

std::string Contents(const std::filesystem::path& path) {
  return base::ReadFile(path).value_or("");
}

// Version 2 writes "max" for no quota, and version 1 writes -1.
std::optional<double> QuotaOf(const std::filesystem::path& group) {
  std::istringstream text(Contents(group / "cpu.max") + Contents(group / "cpu.cfs_quota_us") + " " +
                          Contents(group / "cpu.cfs_period_us"));
  double quota = 0;
  double period = 0;
  if (text >> quota >> period && quota > 0 && period > 0) return quota / period;
  return std::nullopt;
}

int CountAllowedCores() {
  return std::max(1, static_cast<int>(base::internal::AllowedCores().size()));
}

// Returns the process's CPU quota in cores, rounded up, or the largest int if it has none.
int QuotaCores() {
  constexpr double kNone = std::numeric_limits<int>::max();
  const auto quota = internal::CgroupQuota("/sys/fs/cgroup", Contents("/proc/self/cgroup"));
  return static_cast<int>(std::min(std::ceil(quota.value_or(kNone)), kNone));
}

int EvenShare(int cores, internal::RankAmong among) {
  const int ranks = std::max(1, among.size);
  return std::max(1, cores / ranks + (among.rank < cores % ranks ? 1 : 0));
}

// Lets the process's present threads, and the caller's OpenMP pool, run on all its cores.
void UnbindThreads() {
  const std::vector<int> cores = base::internal::AllowedCores();
  // OpenMP binds a thread as it starts it, so the pool has to start first.
  internal::ParallelFor(internal::Threads(), /*cost=*/1 << 20, [](int64_t, int64_t) {});
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    base::internal::SetAffinity(std::stoi(task.path().filename()), cores);
  }
}

}  // namespace

std::vector<std::filesystem::path> internal::Cgroups(const std::filesystem::path& mount,
                                                     std::string_view membership,
                                                     std::string_view controller) {
  std::vector<std::filesystem::path> groups;
  for (const std::string_view line : absl::StrSplit(membership, '\n')) {
    // "ID:CONTROLLERS:PATH", where version 2 names no controllers.
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    // In a container the mount's root may be the group itself, whatever the path says.
    std::filesystem::path group = mount / fields[1];
    groups.push_back(group);
    for (const auto& name : std::filesystem::path(fields[2]).relative_path())
      groups.push_back(group /= name);
  }
  return groups;
}

std::optional<double> internal::CgroupQuota(const std::filesystem::path& mount,
                                            std::string_view membership) {
  std::optional<double> tightest;
  for (const std::filesystem::path& group : Cgroups(mount, membership, "cpu")) {
    if (const auto quota = QuotaOf(group)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

int AvailableCores() { return std::min(CountAllowedCores(), QuotaCores()); }

int ShareThreads(int local_rank, int local_size, int threads) {
  const internal::RankAmong machine = {local_rank, local_size};
  return internal::ShareThreadsAmong(machine, machine, threads);
}

int internal::ShareThreadsAmong(RankAmong core_sharers, RankAmong machine, int threads) {
  if (threads <= 0) {
    threads =
        std::min(EvenShare(CountAllowedCores(), core_sharers), EvenShare(QuotaCores(), machine));
  }
  at::set_num_threads(threads);
  // OpenMP would bind the threads of every rank to the same first cores.
  const bool collides = core_sharers.size > 1 && base::internal::OpenMpBindsThreads();
  if (collides || base::internal::OpenMpBindsThreadsTogether()) UnbindThreads();
  return threads;
}

}  // namespace baton::kernels
