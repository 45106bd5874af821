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

// CUDA. Only //tools/testing:device assigns to it, so that its simulated device passes for a GPU.
c10::DeviceType& GpuType();

// Starts CUDA's driver, after which a forked child of this process cannot use CUDA.
int CountGpus();

// The most of a machine's `local_ranks` that share one GPU. It calls `CountGpus`.
int RanksOnEachGpu(int local_ranks);

// Asks a child process, once, and so leaves this one free to fork ranks. The first call must come
// before this process uses CUDA or starts a thread.
int CountGpusBeforeForking();

// Says whether it is the GPU or LibTorch's CUDA that is missing, and what to do.
absl::Status NoGpuError();

// If `status` says that a GPU ran out of memory, ends it with a line of `advice`, in place of any
// earlier one. With several `ranks` the job's verdict names the rank, and with one this does.
absl::Status AdviseOnGpuMemory(const absl::Status& status, int ranks, std::string_view advice);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_ACCELERATOR_H_
