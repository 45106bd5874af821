// A tile is computed in strips of columns, as wide as the registers allow: 4 vectors where there
// are 32 registers, and 2 where there are 16. A packed panel holds one strip after the other.
#include "baton/kernels/internal/sgemm_tiles.h"

#include <algorithm>
#include <array>

#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/vector_targets.h"

// Highway compiles this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/internal/sgemm_tiles.cc"
#include "hwy/foreach_target.h"
// This header has to come after foreach_target.h.
#include "baton/kernels/internal/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::internal::HWY_NAMESPACE {
namespace {

constexpr int kStripVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kStrip = kStripVectors * kLanes;
constexpr int kStrips = kPanelColumns / kStrip;
// Each of a tile's strips prefetches a cache line of the next panel in each run of this many steps.
constexpr int kStepsPerPrefetch = kWordsPerPrefetch * kStrips;

// Walks along the rows of a, with addresses that take next to no instructions: with 12 products
// to each 8 loads, there is room for few others.
template <int kRows>
class Factors {
 public:
  HWY_INLINE Factors(const WordRows& a, int64_t row) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      rows_[r] = reinterpret_cast<const float*>(a.data + (row + r) * a.stride);
    }
  }

  HWY_INLINE Floats Get(int row, int k) const { return All(rows_[row][k]); }

  // Prefetches the place that is `bytes` after the first row's.
  HWY_INLINE void Prefetch(int64_t bytes) const {
    __builtin_prefetch(reinterpret_cast<const char*>(rows_[0]) + bytes, 0, 2);
  }

  HWY_INLINE void Advance(int count) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      rows_[r] += count;
      asm("" : "+r"(rows_[r]));  // Or the compiler derives each from the one before, at each use.
    }
  }

 private:
  const float* rows_[kRows];
};

template <int kCount, int kRows, int kVectors>
HWY_INLINE void Steps(Factors<kRows>& a, const float*& b, Floats (&sums)[kRows][kVectors]) {
#pragma GCC unroll 16
  for (int k = 0; k < kCount; ++k, b += kStrip) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Floats factor = a.Get(r, k);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::MulAdd(factor, hn::Load(kFloats, b + v * kLanes), sums[r][v]);
      }
    }
  }
  a.Advance(kCount);
}

// Computes one strip of the tile at `row` of the column. It prefetches the lines from `line` on,
// and returns the number of the next.
template <int kRows, int kVectors>
uint64_t MultiplyStrip(const Tiles& tiles, int64_t row, int64_t strip, uint64_t line) {
  Floats sums[kRows][kVectors];
  const int64_t column = strip * kStrip;
  const int64_t c_stride = tiles.c_stride;
  float* const c = static_cast<float*>(tiles.c) + row * c_stride + column;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors;
    const int v = i % kVectors;
    sums[r][v] = All(0);
    if (v * kLanes % kLineWords == 0) {
      __builtin_prefetch(c + r * c_stride + v * kLanes + kLineWords - 1, 0, 2);
    }
  }
  const auto* panel = reinterpret_cast<const float*>(tiles.b);
  for (const WordRows& stretch : tiles.a) {
    Factors<kRows> a(stretch, tiles.row + row);
    const float* b = panel + column * stretch.words;
    // Each run prefetches two of the next tile's rows of a. Successive runs and strips take turns,
    // so that together they cover every cache line of those rows.
    uint64_t turn = strip;
    for (int64_t rest = stretch.words / kStepsPerPrefetch; rest > 0; --rest, ++turn, ++line) {
      // Prefetches are spread out, because a burst of misses would hold up the loads of b.
      if (line < tiles.lines.size()) __builtin_prefetch(tiles.lines[line], 0, 2);
      a.Prefetch(static_cast<int64_t>(kRows + turn % 4) * stretch.stride);
      a.Prefetch(static_cast<int64_t>(kRows + 4 + turn % 2) * stretch.stride);
      Steps<kStepsPerPrefetch>(a, b, sums);
    }
#pragma GCC unroll 1
    for (int64_t rest = stretch.words % kStepsPerPrefetch; rest > 0; --rest) Steps<1>(a, b, sums);
    panel += stretch.words * kPanelColumns;
  }

  const Floats scale = All(tiles.scale);
  const bool accumulate = tiles.accumulate;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const int64_t first = v * kLanes;
    const int64_t end = v + 1 < kVectors ? kStrip : tiles.columns - column;
    const Floats bias = tiles.bias == nullptr ? All(0) : Load(tiles.bias + column, first, end);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      Floats value = hn::MulAdd(sums[r][v], scale, bias);
      if (accumulate) value += Load(c + r * c_stride, first, end);
      Store(c + r * c_stride, first, end, value);
    }
  }
  return line;
}

template <int kRows>
constexpr std::array kStripsOfHeight = {&MultiplyStrip<kRows, 1>, &MultiplyStrip<kRows, 2>,
                                        &MultiplyStrip<kRows, std::min(3, kStripVectors)>,
                                        &MultiplyStrip<kRows, kStripVectors>};
constexpr std::array kStripsBySize = {kStripsOfHeight<1>, kStripsOfHeight<2>, kStripsOfHeight<3>,
                                      kStripsOfHeight<4>, kStripsOfHeight<5>, kStripsOfHeight<6>};

void MultiplyFloatTiles(const Tiles& tiles) {
  uint64_t line = tiles.first_line;
  for (int64_t row = 0, height = 0; row < tiles.rows; row += height) {
    // A tile of one or two rows has too few sums to keep the core busy, so 8 rows are 4 and 4.
    const int64_t rest = tiles.rows - row;
    height = rest > kTileRows && rest <= kTileRows + 2 ? 4 : std::min<int64_t>(kTileRows, rest);
    for (int64_t strip = 0; strip * kStrip < tiles.columns; ++strip) {
      const int64_t vectors = Ceiling(std::min(kStrip, tiles.columns - strip * kStrip), kLanes);
      line = kStripsBySize[height - 1][vectors - 1](tiles, row, strip, line);
    }
  }
}

// Each perfect shuffle of the rows moves one bit of an element's row number to its column number.
HWY_INLINE void Transpose([[maybe_unused]] Floats (&rows)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t bit = 1; bit < kLanes; bit *= 2) {
    Floats mixed[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(kFloats, rows[i], rows[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, rows[i], rows[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
#endif
}

// Transposes the square at the start of x[rows, columns], with zeros beyond those.
HWY_INLINE void TransposeSquare(ConstRow x, int64_t stride, int64_t rows, int64_t columns,
                                float* to, int64_t to_stride) {
  Floats square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = i < rows ? Load(x + i * stride, 0, columns) : All(0);
  Transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) hn::Store(square[i], kFloats, to + i * to_stride);
}

void PackFloatRows(Operand a, int64_t rows, int64_t depth, float* packed, int64_t stride) {
  const int64_t step = a.column_stride;
  for (int64_t k = 0; k < depth; k += kLanes) {
    const float* from = static_cast<const float*>(a.data) + k * step;
    for (int64_t i = 0; i < rows; i += kLanes) {
      // A square takes a little of each of its columns, so the next ones are prefetched meanwhile.
      for (int64_t j = kLanes; j < 2 * kLanes; ++j) __builtin_prefetch(from + j * step + i, 0, 2);
      TransposeSquare(from + i, step, depth - k, rows - i, packed + i * stride + k, stride);
    }
  }
}

template <bool kBf16>
void PackPanelOf(Operand b, int64_t depth, int64_t columns, float* packed) {
  const ConstRow from(b.data, kBf16);
  const auto place = [&](int64_t k, int64_t j) {
    return packed + (j / kStrip * depth + k) * kStrip + j % kStrip;
  };
  if (b.column_stride == 1) {
    // The hardware prefetcher misses strides as long as these can be.
    constexpr int64_t kAheadRows = 16;
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        __builtin_prefetch((from + (k + kAheadRows) * b.row_stride + j).data);
        hn::Store(Load(from + k * b.row_stride, j, columns), kFloats, place(k, j));
      }
    }
    return;
  }
  // A strip's padding in depth falls on the next strip or term, which is packed after it, or else
  // on the buffer's spare rows.
  const int64_t step = b.column_stride;
  for (int64_t j = 0; j < columns; j += kLanes) {
    for (int64_t k = 0; k < depth; k += kLanes) {
      TransposeSquare(from + j * step + k, step, columns - j, depth - k, place(k, j), kStrip);
    }
  }
}

void PackFloatPanel(Operand b, int64_t depth, int64_t columns, float* packed) {
  (b.bf16 ? PackPanelOf<true> : PackPanelOf<false>)(b, depth, columns, packed);
}

}  // namespace
}  // namespace baton::kernels::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::internal {

void PackFloatRows(Operand a, int64_t rows, int64_t depth, Word* to, int64_t stride) {
  BATON_DISPATCH(PackFloatRows, a, rows, depth, reinterpret_cast<float*>(to), stride);
}

void PackFloatPanel(Operand b, int64_t depth, int64_t columns, Word* to) {
  BATON_DISPATCH(PackFloatPanel, b, depth, columns, reinterpret_cast<float*>(to));
}

void MultiplyFloatTiles(Tiles tiles) { BATON_DISPATCH(MultiplyFloatTiles, tiles); }

}  // namespace baton::kernels::internal
#endif
