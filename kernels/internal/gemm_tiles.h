// What gemm_sweeps.h needs from a type and an instruction set: packing, and the inner loop.
//
// Depth is counted in words of 32 bits. A word is one fp32 value, or a pair of bf16 values that are
// neighbours in depth. In either type, a step of the inner loop broadcasts one word from each row
// of a, and multiplies it by a row of words of the packed panel.
#ifndef BATON_KERNELS_INTERNAL_GEMM_TILES_H_
#define BATON_KERNELS_INTERNAL_GEMM_TILES_H_

#include <cstdint>
#include <span>

#include "baton/kernels/internal/gemm.h"

namespace baton::kernels::internal {

using Word = uint32_t;

// The words in a cache line.
inline constexpr int kLineWords = 16;
// A tile of c is this many rows of a panel of columns. With AVX-512 it takes 24 of the 32
// registers.
inline constexpr int kTileRows = 6;
inline constexpr int64_t kPanelColumns = 64;
// A tile prefetches one cache line of the next panel for each run of this many words.
inline constexpr int kWordsPerPrefetch = 4;

// Rows of a, as words, for one stretch of the depth.
struct WordRows {
  const char* data;
  int64_t stride;  // In bytes.
  int64_t words;
};

// A column of tiles, one below the other, that multiply rows of a by one panel of b.
struct Tiles {
  int64_t row, rows, columns;
  std::span<const WordRows> a;  // The first tile starts at `row` of each.
  const Word* b;                // The packed panel of each stretch, one after the other.
  // The sums start from these, which are rows of `kPanelColumns`, or from zero if this is null.
  // Only a product with a bf16 result has any.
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

// `to` is aligned to a cache line. The packing functions may round the rows and the words of their
// operand up to multiples of `kLineWords`, and overwrite that padding.
struct TileKernel {
  bool bf16;           // Whether a word is a pair.
  int64_t most_words;  // In a pass. A multiple of 32.
  // Copies a[rows, depth], unless it holds its words already, to rows that are `stride` apart.
  void (*pack_rows)(Operand a, int64_t rows, int64_t depth, Word* to, int64_t stride);
  // Copies b[depth, columns] to `kPanelColumns` words for each word of depth, in any layout.
  void (*pack_panel)(Operand b, int64_t depth, int64_t columns, Word* to);
  void (*multiply)(Tiles tiles);
  // Whether a tall result has a block of rows for each thread. A thread then reads only its own
  // rows of a, but packs every panel of b.
  bool splits_rows = false;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_GEMM_TILES_H_
