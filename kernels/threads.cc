#include "baton/kernels/threads.h"

#include <ATen/Parallel.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "baton/base/files.h"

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

int AvailableCores() {
  std::array<cpu_set_t, 8> mask{};  // One set holds only 1,024 cores.
  double cores = sched_getaffinity(0, sizeof(mask), mask.data()) == 0
                     ? CPU_COUNT_S(sizeof(mask), mask.data())
                     : static_cast<int>(std::thread::hardware_concurrency());
  if (const auto quota = internal::CgroupQuota("/sys/fs/cgroup", Contents("/proc/self/cgroup"))) {
    cores = std::min(cores, std::ceil(*quota));
  }
  return std::max(1, static_cast<int>(cores));
}

int ShareThreads(int local_rank, int local_size, int threads) {
  if (threads <= 0) {
    const int cores = AvailableCores();
    const int ranks = std::max(1, local_size);
    threads = std::max(1, cores / ranks + (local_rank < cores % ranks ? 1 : 0));
  }
  at::set_num_threads(threads);
  return threads;
}

}  // namespace baton::kernels
