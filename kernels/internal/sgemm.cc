#include "baton/kernels/internal/sgemm.h"

#include "baton/kernels/internal/gemm_sweeps.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/sgemm_tiles.h"
#include "hwy/per_target.h"

namespace baton::kernels::internal {
namespace {

// A panel takes a third of a second-level cache of 512 KiB, which is all that some AVX2 cores have.
constexpr TileKernel kKernel = {.bf16 = false,
                                .most_words = 640,
                                .pack_rows = PackFloatRows,
                                .pack_panel = PackFloatPanel,
                                .multiply = MultiplyFloatTiles};

}  // namespace

bool SgemmBeatsBlas() {
#if defined(__x86_64__)
  // VBMI2 marks Intel's cores from Ice Lake on, where a training step gains a few percent.
  return (__builtin_cpu_supports("avx2") && __builtin_cpu_is("amd")) ||
         __builtin_cpu_supports("avx512vbmi2") || __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

void Sgemm(const GemmArguments& arguments) { MultiplyInSweeps(kKernel, arguments, 1); }

void ParallelSgemm(const GemmArguments& arguments) {
  TileKernel kernel = kKernel;
  // Tiles are slower on vectors narrower than AVX-512's, so packing is a smaller share of the time.
  kernel.splits_rows = hwy::VectorBytes() < 64;
  MultiplyInSweeps(kernel, arguments, Threads());
}

}  // namespace baton::kernels::internal
