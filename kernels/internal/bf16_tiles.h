// The inner loop of `Bf16Gemm`, on `vdpbf16ps`.
#ifndef BATON_KERNELS_INTERNAL_BF16_TILES_H_
#define BATON_KERNELS_INTERNAL_BF16_TILES_H_

#include <cstdint>
#include <span>

#include "baton/kernels/internal/bf16_packing.h"

namespace baton::kernels::internal {

// A tile of c is 6 rows of 4 vectors: 24 of the 32 registers.
inline constexpr int kBf16TileRows = 6;
inline constexpr int64_t kBf16Panel = 64;
// A tile prefetches one cache line of the next panel in each run of this many pairs.
inline constexpr int kPairsPerPrefetch = 4;

// Rows of a, as pairs, for one stretch of the depth.
struct PairRows {
  const char* data;
  int64_t stride;  // In bytes.
  int64_t pairs;
};

// A column of tiles, one below the other, that multiply rows of a by one panel of b.
struct Bf16Tiles {
  int64_t row, rows, columns;
  std::span<const PairRows> a;  // The first tile starts at `row` of each.
  const Pair* b;                // A row of `kBf16Panel` for each pair of each stretch.
  // The sums start from these, which are rows of `kBf16Panel`, or from zero if this is null.
  const float* partial;
  void* c;
  int64_t c_stride;
  bool c_bf16;
  float scale;
  bool accumulate;
  const float* bias;
  // The tiles prefetch these cache lines in order, from `first_line`, which may be negative.
  std::span<const char* const> lines;
  int64_t first_line;
};

void MultiplyBf16Tiles(Bf16Tiles tiles);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_BF16_TILES_H_
