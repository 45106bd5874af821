// The inner loops of `Bf16Gemm`. Their unit is the pair: two bf16 values that are neighbours in
// depth, in one 32-bit word, which is what `vdpbf16ps` multiplies.
#ifndef BATON_KERNELS_INTERNAL_BF16_TILES_H_
#define BATON_KERNELS_INTERNAL_BF16_TILES_H_

#include <cstdint>
#include <span>

#include "baton/kernels/internal/bf16_gemm.h"

namespace baton::kernels::internal {

using Pair = uint32_t;

// A tile of c is 6 rows of 4 vectors: 24 of the 32 registers.
inline constexpr int kBf16TileRows = 6;
inline constexpr int64_t kBf16Panel = 64;
// The pairs in a vector, and in a cache line. Packing writes whole squares of this side.
inline constexpr int kPairLanes = 16;
// A tile asks for one cache line of the next panel in each run of this many pairs.
inline constexpr int kPairsPerPrefetch = 4;

// Rows of a, as pairs, for one stretch of the depth.
struct PairRows {
  const char* data;
  int64_t stride;  // In bytes.
  int64_t pairs;
};

struct Bf16Tile {
  int64_t row, rows, columns;
  std::span<const PairRows> a;  // The tile starts at `row` of each.
  const Pair* b;                // A row of `kBf16Panel` for each pair of each stretch.
  // The sums start from these, which are rows of `kBf16Panel`, or from zero if this is null.
  const float* partial;
  void* c;
  int64_t c_stride;
  bool c_bf16;
  float scale;
  bool accumulate;
  const float* bias;
  std::span<const char* const> prefetch;
};

void MultiplyBf16Tile(const Bf16Tile& tile);

// Copies b[depth, columns] to `packed`[pair, column], which is aligned to a cache line.
void PackPanel(MixedOperand b, int64_t depth, int64_t columns, Pair* packed);

// Copies a[rows, depth] to `packed`[row, pair]. Both it and its rows are aligned to a cache line.
void PackRows(MixedOperand a, int64_t rows, int64_t depth, Pair* packed, int64_t stride);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_BF16_TILES_H_
