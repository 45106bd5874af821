// The inner loops of `Sgemm`.
#ifndef BATON_KERNELS_INTERNAL_SGEMM_TILES_H_
#define BATON_KERNELS_INTERNAL_SGEMM_TILES_H_

#include <cstdint>

#include "baton/kernels/internal/sgemm.h"

namespace baton::kernels::internal {

// A tile of c is this many rows of a panel of columns. It takes so long to compute that the
// operands need only be in the second-level cache.
inline constexpr int kTileRows = 6;
inline constexpr int64_t kPanel = 64;
// The floats in a cache line. A packed panel is padded to a multiple of it both ways.
inline constexpr int kLine = 16;

struct Tile {
  int64_t rows, columns, depth;
  Operand a;
  const float* b;  // As `PackPanel` left it.
  float* c;
  int64_t c_stride;
  float scale;
  bool accumulate;
  const float* bias;
  // Cache lines to prefetch meanwhile, at most `depth / 4`. Weights come from main memory, and this
  // hides the wait.
  const float* const* lines;
  int64_t line_count;
};

// Copies one panel, b[depth, columns], to memory that is aligned to a cache line.
void PackPanel(Operand b, int64_t depth, int64_t columns, float* packed);

void MultiplyTile(const Tile& tile);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_SGEMM_TILES_H_
