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
// Each of a tile's strips prefetches a cache line in each run of this many steps.
constexpr int kStepsPerPrefetch = 4 * kPanel / kStrip;

int64_t StripSize(int64_t depth) { return RoundUp(depth, kLine) * kStrip; }

// Walks along the rows of a, with addresses that take next to no instructions: with 12 products
// to each 8 loads, there is room for few others.
template <int kRows, bool kByRows>
class Factors {
 public:
  HWY_INLINE explicit Factors(Operand a) : step_(a.column_stride) {
#pragma GCC unroll 6
    for (int r = 0; r < kPointers; ++r) rows_[r] = a.data + r * a.row_stride;
  }

  HWY_INLINE Floats Get(int row, int k) const {
    return All(kByRows ? rows_[row % kPointers][k] : rows_[0][k * step_ + row]);
  }

  HWY_INLINE void Advance(int count) {
#pragma GCC unroll 6
    for (int r = 0; r < kPointers; ++r) {
      rows_[r] += kByRows ? count : count * step_;
      asm("" : "+r"(rows_[r]));  // Or the compiler derives each from the one before, at each use.
    }
  }

 private:
  static constexpr int kPointers = kByRows ? kRows : 1;
  const float* rows_[kPointers];
  int64_t step_;
};

template <int kCount, int kRows, int kVectors, typename A>
HWY_INLINE void Steps(A& a, const float*& b, Floats (&sums)[kRows][kVectors]) {
#pragma GCC unroll 4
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

// Computes the strip that starts at `column`, and prefetches the tile's lines from `line` on.
template <int kRows, int kVectors, bool kByRows>
void MultiplyStrip(const Tile& tile, int64_t column, int64_t line) {
  Floats sums[kRows][kVectors];
  float* const c = tile.c + column;
  const int64_t c_stride = tile.c_stride;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors;
    const int v = i % kVectors;
    sums[r][v] = All(0);
    if (v * kLanes % kLine == 0)
      __builtin_prefetch(c + r * c_stride + v * kLanes + kLine - 1, 0, 2);
  }
  Factors<kRows, kByRows> a(tile.a);
  const float* b = tile.b + column / kStrip * StripSize(tile.depth);
  for (int64_t rest = tile.depth / kStepsPerPrefetch; rest > 0; --rest) {
    // Prefetches are spread out, because a burst of misses would hold up the loads of b.
    if (line < tile.line_count) __builtin_prefetch(tile.lines[line++], 0, 2);
#pragma GCC unroll 1
    for (int k = 0; k < kStepsPerPrefetch; k += 4) Steps<4>(a, b, sums);
  }
#pragma GCC unroll 1
  for (int64_t rest = tile.depth % kStepsPerPrefetch; rest > 0; --rest) Steps<1>(a, b, sums);

  const Floats scale = All(tile.scale);
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const int64_t first = v * kLanes;
    const int64_t end = v + 1 < kVectors ? kStrip : tile.columns - column;
    const Floats bias = tile.bias == nullptr ? All(0) : Load(tile.bias + column, first, end);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      Floats value = hn::MulAdd(sums[r][v], scale, bias);
      if (accumulate) value += Load(c + r * c_stride, first, end);
      Store(c + r * c_stride, first, end, value);
    }
  }
}

template <int kRows, bool kByRows>
constexpr std::array kStripsOfHeight = {&MultiplyStrip<kRows, 1, kByRows>,
                                        &MultiplyStrip<kRows, 2, kByRows>,
                                        &MultiplyStrip<kRows, std::min(3, kStripVectors), kByRows>,
                                        &MultiplyStrip<kRows, kStripVectors, kByRows>};
template <bool kByRows>
constexpr std::array kStrips = {kStripsOfHeight<1, kByRows>, kStripsOfHeight<2, kByRows>,
                                kStripsOfHeight<3, kByRows>, kStripsOfHeight<4, kByRows>,
                                kStripsOfHeight<5, kByRows>, kStripsOfHeight<6, kByRows>};

void MultiplyTile(const Tile& tile) {
  const auto& strips = (tile.a.column_stride == 1 ? kStrips<true> : kStrips<false>)[tile.rows - 1];
  for (int64_t column = 0; column < tile.columns; column += kStrip) {
    const int64_t vectors = Ceiling(std::min(kStrip, tile.columns - column), kLanes);
    strips[vectors - 1](tile, column, column / kStrip * (tile.depth / kStepsPerPrefetch));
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

void PackPanel(Operand b, int64_t depth, int64_t columns, float* packed) {
  const int64_t strip = StripSize(depth);
  const auto place = [&](int64_t k, int64_t j) {
    return packed + j / kStrip * strip + k * kStrip + j % kStrip;
  };
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        hn::Store(Load(b.From(k, 0).data, j, columns), kFloats, place(k, j));
      }
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += kLanes) {
    for (int64_t k = 0; k < depth; k += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        square[i] = j + i < columns ? Load(b.From(0, j + i).data, k, depth) : All(0);
      }
      Transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) hn::Store(square[i], kFloats, place(k + i, j));
    }
  }
}

}  // namespace
}  // namespace baton::kernels::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::internal {

void PackPanel(Operand b, int64_t depth, int64_t columns, float* packed) {
  BATON_DISPATCH(PackPanel, b, depth, columns, packed);
}

void MultiplyTile(const Tile& tile) { BATON_DISPATCH(MultiplyTile, tile); }

}  // namespace baton::kernels::internal
#endif
