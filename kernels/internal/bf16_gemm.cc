#include "baton/kernels/internal/bf16_gemm.h"

#include "baton/kernels/internal/bf16_packing.h"
#include "baton/kernels/internal/bf16_tiles.h"
#include "baton/kernels/internal/gemm_sweeps.h"
#include "baton/kernels/internal/parallel.h"

namespace baton::kernels::internal {
namespace {

void PackRows(Operand a, int64_t rows, int64_t depth, Word* to, int64_t stride) {
  PackA(a, rows, depth, {to, stride, kPairLanes * stride, kPairLanes});
}

void PackPanel(Operand b, int64_t depth, int64_t columns, Word* to) {
  PackB(b, depth, columns, {to, kPanelColumns, kPairLanes, kPairLanes * kPanelColumns});
}

constexpr TileKernel kKernel = {.bf16 = true,
                                .most_words = 832,
                                .pack_rows = PackRows,
                                .pack_panel = PackPanel,
                                .multiply = MultiplyBf16Tiles};

}  // namespace

void Bf16Gemm(const GemmArguments& arguments) { MultiplyInSweeps(kKernel, arguments, 1); }

void ParallelBf16Gemm(const GemmArguments& arguments) {
  MultiplyInSweeps(kKernel, arguments, Threads());
}

}  // namespace baton::kernels::internal
