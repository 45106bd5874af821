// The loops around the tiles of `Sgemm` and `Bf16Gemm`, and how threads share them.
#ifndef BATON_KERNELS_INTERNAL_GEMM_SWEEPS_H_
#define BATON_KERNELS_INTERNAL_GEMM_SWEEPS_H_

#include <cstdint>

#include "baton/kernels/internal/gemm.h"
#include "baton/kernels/internal/gemm_tiles.h"

namespace baton::kernels::internal {

// Computes c with the kernel's tiles. `threads` is 1 for the calling thread, or else `Threads()`.
// The result has the same bits either way.
void MultiplyInSweeps(const TileKernel& kernel, const GemmArguments& arguments, int64_t threads);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_GEMM_SWEEPS_H_
