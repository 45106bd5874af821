// The inner loop of `Bf16Gemm`, on `vdpbf16ps`.
#ifndef BATON_KERNELS_INTERNAL_BF16_TILES_H_
#define BATON_KERNELS_INTERNAL_BF16_TILES_H_

#include "baton/kernels/internal/gemm_tiles.h"

namespace baton::kernels::internal {

// The panel has a row of `kPanelColumns` pairs for each pair of depth.
void MultiplyBf16Tiles(Tiles tiles);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_BF16_TILES_H_
