// This machine's GPUs.
//
//   if (CountGpus() == 0) return NoGpuError();
//   const c10::Device first(GpuType(), 0);
#ifndef BATON_DIST_INTERNAL_ACCELERATOR_H_
#define BATON_DIST_INTERNAL_ACCELERATOR_H_

#include <c10/core/DeviceType.h>

#include <string_view>

#include "absl/status/status.h"

namespace baton::dist::internal {

// The device type that counts as a GPU: CUDA. Only //tools/testing:device assigns to it, so that
// its simulated device passes for a GPU.
c10::DeviceType& GpuType();

// Returns the number of GPUs. This starts CUDA's driver, after which a forked child of this process
// cannot use CUDA.
int CountGpus();

// The most of a machine's `local_ranks` that share one GPU. It calls `CountGpus`.
int RanksOnEachGpu(int local_ranks);

// Counts the GPUs in a child process, once, so that this process stays free to fork ranks. The
// first call must come before this process uses CUDA or starts a thread.
int CountGpusBeforeForking();

// A FailedPrecondition error that says whether the GPU or LibTorch's CUDA support is missing, and
// what to do.
absl::Status NoGpuError();

// If `status` says that a GPU ran out of memory, returns it as ResourceExhausted, with a last line
// of `advice` in place of any earlier advice. Otherwise returns it unchanged. With one rank that
// line names rank 0, and with several `ranks` the job's verdict names the rank.
absl::Status AdviseOnGpuMemory(const absl::Status& status, int ranks, std::string_view advice);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_ACCELERATOR_H_
