#include "baton/base/affinity.h"

#include <sched.h>

#include <array>
#include <set>

// These are weak, because the runtime is LibTorch's choice, and some programs link none.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak]] int omp_get_proc_bind();
[[gnu::weak]] int omp_get_num_places();
[[gnu::weak]] int omp_get_place_num_procs(int place);
[[gnu::weak]] void omp_get_place_proc_ids(int place, int* ids);
}
// NOLINTEND(readability-identifier-naming)

namespace baton::base::internal {
namespace {

using Mask = std::array<cpu_set_t, 8>;  // One set holds only 1,024 cores.

std::vector<int> CoresOfPlaces() {
  std::set<int> cores;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    cores.insert(ids.begin(), ids.end());
  }
  return {cores.begin(), cores.end()};
}

}  // namespace

bool OpenMpBindsThreads() {
  return omp_get_num_places != nullptr && omp_get_proc_bind() != 0 && omp_get_num_places() > 0;
}

bool OpenMpBindsThreadsTogether() {
  constexpr int kProcBindPrimary = 2;
  return OpenMpBindsThreads() && omp_get_proc_bind() == kProcBindPrimary;
}

std::vector<int> AllowedCores() {
  if (OpenMpBindsThreads()) return CoresOfPlaces();
  Mask mask{};
  sched_getaffinity(0, sizeof(mask), mask.data());
  std::vector<int> cores;
  for (int core = 0; core < static_cast<int>(mask.size()) * CPU_SETSIZE; ++core) {
    if (CPU_ISSET_S(core, sizeof(mask), mask.data())) cores.push_back(core);
  }
  return cores;
}

void SetAffinity(pid_t thread, const std::vector<int>& cores) {
  Mask mask{};
  for (const int core : cores) CPU_SET_S(core, sizeof(mask), mask.data());
  sched_setaffinity(thread, sizeof(mask), mask.data());
}

}  // namespace baton::base::internal
