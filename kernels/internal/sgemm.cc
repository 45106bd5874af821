#include "baton/kernels/internal/sgemm.h"

#include <algorithm>

#include "baton/kernels/internal/gemm_sweeps.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/sgemm_tiles.h"
#include "hwy/per_target.h"

namespace baton::kernels::internal {
namespace {

TileKernel KernelFor(const GemmArguments& arguments) {
  const bool avx512 = hwy::VectorBytes() >= 64;
  // Panels are sized for a second-level cache of 512 KiB on AVX2, and for the 1 MiB or more that
  // most cores with AVX-512 have. Deeper passes read and write c less often, but lose more than
  // that if they pack the rows of a.
  const auto in_place = [](const GemmTerm& term) { return term.a.column_stride == 1; };
  const bool deep = avx512 && std::ranges::all_of(arguments.terms, in_place);
  return {.bf16 = false,
          .most_words = deep ? 1024 : 640,
          .pack_rows = PackFloatRows,
          .pack_panel = PackFloatPanel,
          .multiply = MultiplyFloatTiles,
          // Tiles are slower on narrower vectors, so packing is a smaller share of the time.
          .splits_rows = !avx512};
}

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

void Sgemm(const GemmArguments& arguments) { MultiplyInSweeps(KernelFor(arguments), arguments, 1); }

void ParallelSgemm(const GemmArguments& arguments) {
  MultiplyInSweeps(KernelFor(arguments), arguments, Threads());
}

}  // namespace baton::kernels::internal
