#include <algorithm>
#include <array>
#include <cstring>

#include "baton/kernels/internal/sgemm_tiles.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define BATON_AVX2 __attribute__((target("avx2,fma")))
#define BATON_INLINE BATON_AVX2 __attribute__((always_inline)) inline

namespace baton::kernels::internal {
namespace {

// There are only 16 registers, so a tile is done in strips of 6 rows by 2 vectors, or one line. A
// packed panel holds one strip after the other.
constexpr int kLanes = 8;

int64_t StripSize(int64_t depth) { return (depth + kLine - 1) / kLine * kLine * kLine; }

// The first `count` floats at `from`, and zeros after them.
BATON_INLINE __m256 LoadFirst(const float* from, int64_t count) {
  if (count >= kLanes) [[likely]] {
    return _mm256_loadu_ps(from);
  }
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(from,
                            _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), lanes));
}

// Walks along the rows of a, with addresses that take next to no instructions: with 12 products
// to each 8 loads, there is room for few others.
template <int kRows, bool kByRows>
class Factors {
 public:
  BATON_INLINE explicit Factors(Operand a) : step_(a.column_stride) {
#pragma GCC unroll 6
    for (int r = 0; r < kPointers; ++r) rows_[r] = a.data + r * a.row_stride;
  }

  BATON_INLINE __m256 Get(int row, int k) const {
    return _mm256_broadcast_ss(kByRows ? rows_[row % kPointers] + k : rows_[0] + k * step_ + row);
  }

  BATON_INLINE void Advance(int count) {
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

template <int kCount, int kRows, typename A>
BATON_INLINE void Steps(A& a, const float*& b, __m256 (&sums)[kRows][2]) {
#pragma GCC unroll 4
  for (int k = 0; k < kCount; ++k, b += kLine) {
    const __m256 left = _mm256_load_ps(b);
    const __m256 right = _mm256_load_ps(b + kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const __m256 factor = a.Get(r, k);
      sums[r][0] = _mm256_fmadd_ps(factor, left, sums[r][0]);
      sums[r][1] = _mm256_fmadd_ps(factor, right, sums[r][1]);
    }
  }
  a.Advance(kCount);
}

// The line of each row that starts at `column`. It prefetches the tile's lines from `line` on.
template <int kRows, bool kByRows>
BATON_INLINE void MultiplyStrip(const Tile& tile, int64_t column, float* c, int64_t c_stride,
                                int64_t& line) {
  __m256 sums[kRows][2] = {};
  Factors<kRows, kByRows> a(tile.a);
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) __builtin_prefetch(c + r * c_stride + kLine - 1);
  const float* b = tile.b + column / kLine * StripSize(tile.depth);
  for (int64_t rest = tile.depth / kLine; rest > 0; --rest) {
    // Spread out, because a burst of misses would hold up the loads of b.
    if (line < tile.line_count) __builtin_prefetch(tile.lines[line++], 0, 2);
#pragma GCC unroll 1
    for (int k = 0; k < kLine; k += 4) Steps<4>(a, b, sums);
  }
#pragma GCC unroll 1
  for (int64_t rest = tile.depth % kLine; rest > 0; --rest) Steps<1>(a, b, sums);

  const __m256 scale = _mm256_set1_ps(tile.scale);
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 2
  for (int64_t v = 0; v < 2; ++v) {
    const int64_t first = column + v * kLanes;
    const __m256 bias = tile.bias == nullptr ? _mm256_setzero_ps()
                                             : LoadFirst(tile.bias + first, tile.columns - first);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      float* out = c + r * c_stride + v * kLanes;
      __m256 value = _mm256_fmadd_ps(sums[r][v], scale, bias);
      if (accumulate) value = _mm256_add_ps(value, _mm256_loadu_ps(out));
      _mm256_storeu_ps(out, value);
    }
  }
}

template <int kRows, bool kByRows>
BATON_AVX2 void MultiplyTile(const Tile& tile) {
  int64_t line = 0;
  int64_t column = 0;
  for (; column + kLine <= tile.columns; column += kLine) {
    MultiplyStrip<kRows, kByRows>(tile, column, tile.c + column, tile.c_stride, line);
  }
  if (column == tile.columns) return;
  // A masked store is slower than this on AMD's cores.
  float edge[kRows][kLine] = {};
  const size_t bytes = (tile.columns - column) * sizeof(float);
  for (int r = 0; tile.accumulate && r < kRows; ++r) {
    std::memcpy(edge[r], tile.c + r * tile.c_stride + column, bytes);
  }
  MultiplyStrip<kRows, kByRows>(tile, column, edge[0], kLine, line);
  for (int r = 0; r < kRows; ++r) std::memcpy(tile.c + r * tile.c_stride + column, edge[r], bytes);
}

template <bool kByRows>
constexpr std::array kTiles = {&MultiplyTile<1, kByRows>, &MultiplyTile<2, kByRows>,
                               &MultiplyTile<3, kByRows>, &MultiplyTile<4, kByRows>,
                               &MultiplyTile<5, kByRows>, &MultiplyTile<6, kByRows>};

void Multiply(const Tile& tile) {
  (tile.a.column_stride == 1 ? kTiles<true> : kTiles<false>)[tile.rows - 1](tile);
}

BATON_INLINE void Transpose(__m256 (&rows)[kLanes]) {
  // Two perfect shuffles of four rows transpose the squares of 4 that their halves hold.
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    __m256 mixed[kLanes];
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) {
      const int64_t from = i / 2 * 4 + i % 2;
      mixed[2 * i] = _mm256_unpacklo_ps(rows[from], rows[from + 2]);
      mixed[2 * i + 1] = _mm256_unpackhi_ps(rows[from], rows[from + 2]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const __m256 upper = rows[i];
    rows[i] = _mm256_permute2f128_ps(upper, rows[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(upper, rows[i + 4], 0x31);
  }
}

BATON_AVX2 void PackB(Operand b, int64_t depth, int64_t columns, float* packed) {
  const int64_t padded = (columns + kLine - 1) / kLine * kLine;
  const int64_t strip = StripSize(depth);
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < padded; j += kLine) {
        float* to = packed + j / kLine * strip + k * kLine;
        _mm256_store_ps(to, LoadFirst(b.From(k, j).data, columns - j));
        _mm256_store_ps(to + kLanes, LoadFirst(b.From(k, j + kLanes).data, columns - j - kLanes));
      }
    }
    return;
  }
  for (int64_t j = 0; j < padded; j += kLanes) {
    for (int64_t k = 0; k < depth; k += kLanes) {
      __m256 square[kLanes];
#pragma GCC unroll 8
      for (int i = 0; i < kLanes; ++i) {
        square[i] =
            j + i < columns ? LoadFirst(b.From(k, j + i).data, depth - k) : _mm256_setzero_ps();
      }
      Transpose(square);
      float* to = packed + j / kLine * strip + k * kLine + j % kLine;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kLanes; ++i) _mm256_store_ps(to + i * kLine, square[i]);
    }
  }
}

}  // namespace

const TileKernels* Avx2Tiles() {
  static constexpr TileKernels kKernels = {PackB, Multiply};
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kKernels : nullptr;
}

}  // namespace baton::kernels::internal

#else

const baton::kernels::internal::TileKernels* baton::kernels::internal::Avx2Tiles() {
  return nullptr;
}

#endif
