// Sharing a machine's cores among the ranks that run on it. Left alone, each starts a thread for
// every core.
//
//   const int threads = kernels::ShareThreads(local_rank, local_size);
#ifndef BATON_KERNELS_THREADS_H_
#define BATON_KERNELS_THREADS_H_

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace baton::kernels {

// Returns how many logical cores this process can keep busy, given its affinity and its cgroup's
// CPU quota, rounded up. At least 1. If OpenMP binds threads, its places stand for the affinity.
int AvailableCores();

// Sets LibTorch's intra-op threads and returns their count: `threads` if that is positive, and
// otherwise an even share of `AvailableCores` among the machine's `local_size` ranks, at least 1.
// The first ranks take the remainder. Count only the ranks that share this one's cores. Where
// OpenMP would bind the threads of several ranks, or all of one's, to the same cores, this unbinds
// them. The OpenMP teams that other threads start later are still bound.
int ShareThreads(int local_rank, int local_size, int threads = 0);

namespace internal {

// A rank's index among `size` ranks.
struct RankAmong {
  int rank, size;
};

// `ShareThreads` for a rank that shares its cores with only some of the machine's ranks. All of the
// machine's ranks still share the cgroup's CPU quota.
int ShareThreadsAmong(RankAmong core_sharers, RankAmong machine, int threads);

// The folders under `mount` of the cgroups that `membership` (the text of /proc/self/cgroup) names
// for `controller`, and of their ancestors.
std::vector<std::filesystem::path> Cgroups(const std::filesystem::path& mount,
                                           std::string_view membership,
                                           std::string_view controller);

// Returns the tightest CPU quota of those cgroups, in cores, or nullopt if none has one.
std::optional<double> CgroupQuota(const std::filesystem::path& mount, std::string_view membership);

}  // namespace internal
}  // namespace baton::kernels

#endif  // BATON_KERNELS_THREADS_H_
