// The functions of `Sgemm`'s `TileKernel`.
#ifndef BATON_KERNELS_INTERNAL_SGEMM_TILES_H_
#define BATON_KERNELS_INTERNAL_SGEMM_TILES_H_

#include <cstdint>

#include "baton/kernels/internal/gemm_tiles.h"

namespace baton::kernels::internal {

// Requires `a.row_stride == 1`. Contiguous rows are read in place, and never packed.
void PackFloatRows(Operand a, int64_t rows, int64_t depth, Word* to, int64_t stride);

void PackFloatPanel(Operand b, int64_t depth, int64_t columns, Word* to);

void MultiplyFloatTiles(Tiles tiles);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_SGEMM_TILES_H_
