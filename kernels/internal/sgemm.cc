#include "baton/kernels/internal/sgemm.h"

#include <algorithm>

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

// Server cores with AVX-512 have a second-level cache of 1 MiB or more, which holds deeper panels.
// Fewer passes then read and write c less often.
constexpr int64_t kMostWordsOnAvx512 = 1024;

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
  const bool avx512 = hwy::VectorBytes() >= 64;
  TileKernel kernel = kKernel;
  // Tiles are slower on narrower vectors, so packing is a smaller share of the time.
  kernel.splits_rows = !avx512;
  // Rows of a that have to be packed would need a larger buffer, which costs more than that saves.
  const auto in_place = [](const GemmTerm& term) { return term.a.column_stride == 1; };
  if (avx512 && std::ranges::all_of(arguments.terms, in_place)) {
    kernel.most_words = kMostWordsOnAvx512;
  }
  MultiplyInSweeps(kernel, arguments, Threads());
}

}  // namespace baton::kernels::internal
