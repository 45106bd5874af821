#include "baton/loop/job/internal/survey.h"

#include <ATen/Parallel.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "absl/status/status_macros.h"
#include "baton/base/files.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/dist/pipeline/profile.h"
#include "baton/kernels/threads.h"

namespace baton::loop::internal {
namespace {

using dist::internal::Cluster;
using dist::internal::Link;
using dist::internal::RanksOnEachGpu;

// The memory that a process gains besides tensors once it trains: LibTorch's code as it is paged
// in, threads, small allocations and the allocator's idle pages.
constexpr int64_t kLaterBytes = 44 << 20;
constexpr double kCpuFragmentation = 1.07;

absl::StatusOr<int64_t> Reduce(const dist::World& world, int64_t own, dist::Reduction reduction) {
  const at::Tensor all = at::scalar_tensor(own, at::kLong);
  ABSL_RETURN_IF_ERROR(world.group().AllReduce(all, reduction));
  return all.item<int64_t>();
}

int64_t MachineMemory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::string membership = base::ReadFile("/proc/self/cgroup").value_or("");
  for (const auto& group : kernels::internal::Cgroups("/sys/fs/cgroup", membership, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t limit = 0; std::ifstream(group / name) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int64_t ResidentBytes() {
  int64_t size = 0;
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

// Times the link between rank 0 and `peer`, which alone take part.
absl::StatusOr<Link> TimeLink(const dist::World& world, int peer) {
  if (peer >= world.size() || (world.rank() != 0 && world.rank() != peer)) return Link();
  ABSL_ASSIGN_OR_RETURN(const dist::Group pair, world.group().Subgroup({0, peer}));
  partition::Profile figures;
  ABSL_RETURN_IF_ERROR(dist::ProfileLink(pair, world.device(), figures));
  return Link{figures.transfer_latency, figures.transfer_bytes_per_second,
              figures.all_reduce_bytes_per_second};
}

}  // namespace

absl::StatusOr<int64_t> DeviceMemory(const dist::World& world) {
  const c10::Device device = world.device();
  const auto gpu_memory = [&] {
    return c10::getDeviceAllocator(device.type())->getMemoryInfo(device.index()).second;
  };
  return Reduce(world,
                device.is_cpu()
                    ? MachineMemory() / world.local_size()
                    : static_cast<int64_t>(gpu_memory()) / RanksOnEachGpu(world.local_size()),
                dist::Reduction::kMin);
}

absl::StatusOr<Cluster> SurveyCluster(const dist::World& world, int64_t memory,
                                      int64_t memory_cap) {
  Cluster cluster = {.ranks = world.size(), .memory_cap = memory_cap};
  cluster.on_cpu = world.device().is_cpu();
  if (cluster.on_cpu) {
    ABSL_ASSIGN_OR_RETURN(cluster.reserved_bytes,
                          Reduce(world, ResidentBytes() + kLaterBytes, dist::Reduction::kMax));
    cluster.fragmentation = kCpuFragmentation;
    const double threads = dist::internal::CoreSharersOf(world).size * at::get_num_threads();
    cluster.crowding = std::max(threads / kernels::AvailableCores(), 1.0);
  } else {
    cluster.reserved_bytes = std::min(dist::internal::kGpuReservedBytes, memory / 8);
    cluster.fragmentation = dist::internal::kGpuFragmentation;
    cluster.crowding = RanksOnEachGpu(world.local_size());
    cluster.overlaps = cluster.crowding == 1;
  }
  // Launchers number a machine's ranks consecutively, so the next after rank 0's is elsewhere.
  ABSL_ASSIGN_OR_RETURN(
      const int64_t local,
      Reduce(world, world.rank() == 0 ? world.local_size() : 0, dist::Reduction::kMax));
  cluster.ranks_per_machine = static_cast<int>(local);
  ABSL_ASSIGN_OR_RETURN(cluster.within_machine, TimeLink(world, 1));
  ABSL_ASSIGN_OR_RETURN(cluster.between_machines, TimeLink(world, cluster.ranks_per_machine));
  return cluster;
}

}  // namespace baton::loop::internal
