#include "baton/kernels/internal/sgemm.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#if defined(__x86_64__)
#include <immintrin.h>

#define BATON_AVX512 __attribute__((target("avx512f")))

namespace baton::kernels::internal {
namespace {

// A tile of c is 6 rows of 4 vectors: 24 of the 32 registers. It takes so long to compute that the
// operands need only be in the second-level cache, for which the blocks are sized.
constexpr int kLanes = 16;
constexpr int kTileRows = 6;
constexpr int kTileVectors = 4;
constexpr int64_t kPanel = kTileVectors * kLanes;
constexpr int64_t kMaxDepth = 384;
constexpr int64_t kMaxRows = 516;

struct Scratch {
  alignas(64) float b[kMaxDepth * kPanel];
  alignas(64) float a[kMaxRows * kMaxDepth];
  const float* lines[kMaxDepth * kTileVectors];
};

struct Tile {
  int64_t depth;
  Operand a;
  const float* b;  // Packed: `depth` rows of `kPanel`.
  float* c;
  int64_t c_stride;
  int64_t columns;
  float scale;
  bool accumulate;
  const float* bias;
  // Cache lines to ask for meanwhile. Weights come from main memory, and this hides the wait.
  const float* const* lines;
  int64_t line_count;
};

int64_t Ceiling(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }

// The size, a multiple of `unit`, that cuts `size` evenly into the fewest blocks of at most `most`.
int64_t EvenBlock(int64_t size, int64_t most, int64_t unit) {
  return Ceiling(Ceiling(size, Ceiling(size, most)), unit) * unit;
}

__mmask16 FirstLanes(int64_t count) {
  return static_cast<__mmask16>((1U << std::clamp<int64_t>(count, 0, kLanes)) - 1);
}

template <int kRows, int kVectors>
BATON_AVX512 __attribute__((always_inline)) inline void Step(const float* a, int64_t a_stride,
                                                             const float* b,
                                                             __m512 (&sums)[kRows][kVectors]) {
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const __m512 factor = _mm512_set1_ps(a[r * a_stride]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = _mm512_fmadd_ps(factor, _mm512_load_ps(b + v * kLanes), sums[r][v]);
    }
  }
}

template <int kRows, int kVectors>
BATON_AVX512 void MultiplyTile(const Tile& tile) {
  __m512 sums[kRows][kVectors] = {};
  const float* a = tile.a.data;
  const float* b = tile.b;
  for (int64_t i = 0; i < tile.depth / 4; ++i) {
    // Spread out, because a burst of misses would hold up the loads of b.
    if (i < kRows * kVectors) {
      __builtin_prefetch(tile.c + i / kVectors * tile.c_stride + i % kVectors * kLanes, 0, 2);
    }
    if (i < tile.line_count) __builtin_prefetch(tile.lines[i], 0, 2);
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j, a += tile.a.column_stride, b += kPanel) {
      Step(a, tile.a.row_stride, b, sums);
    }
  }
  for (int64_t j = 0; j < tile.depth % 4; ++j, a += tile.a.column_stride, b += kPanel) {
    Step(a, tile.a.row_stride, b, sums);
  }

  const __m512 scale = _mm512_set1_ps(tile.scale);
  float* const c = tile.c;
  const int64_t c_stride = tile.c_stride;
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const __mmask16 mask = FirstLanes(tile.columns - v * kLanes);
    const __m512 bias = tile.bias == nullptr ? _mm512_setzero_ps()
                                             : _mm512_maskz_loadu_ps(mask, tile.bias + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      float* out = c + r * c_stride + v * kLanes;
      __m512 value = _mm512_fmadd_ps(sums[r][v], scale, bias);
      if (accumulate) value = _mm512_add_ps(value, _mm512_maskz_loadu_ps(mask, out));
      _mm512_mask_storeu_ps(out, mask, value);
    }
  }
}

template <int kRows>
constexpr std::array kTilesOfHeight = {&MultiplyTile<kRows, 1>, &MultiplyTile<kRows, 2>,
                                       &MultiplyTile<kRows, 3>, &MultiplyTile<kRows, 4>};
constexpr std::array kTiles = {kTilesOfHeight<1>, kTilesOfHeight<2>, kTilesOfHeight<3>,
                               kTilesOfHeight<4>, kTilesOfHeight<5>, kTilesOfHeight<6>};

// Four perfect shuffles of the rows transpose a square of 16.
BATON_AVX512 __attribute__((always_inline)) inline void Transpose(__m512 (&rows)[kLanes]) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m512 mixed[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < 8; ++i) {
      mixed[2 * i] = _mm512_permutex2var_ps(rows[i], low, rows[i + 8]);
      mixed[2 * i + 1] = _mm512_permutex2var_ps(rows[i], high, rows[i + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

// Copies b[depth, columns] into rows of `kPanel`, with zeros up to a whole vector.
BATON_AVX512 void PackB(Operand b, int64_t depth, int64_t columns, float* packed) {
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        _mm512_store_ps(packed + k * kPanel + j,
                        _mm512_maskz_loadu_ps(FirstLanes(columns - j), b.From(k, j).data));
      }
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += kLanes) {
    for (int64_t k = 0; k < depth; k += kLanes) {
      const __mmask16 mask = FirstLanes(depth - k);
      __m512 square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        square[i] = j + i < columns ? _mm512_maskz_loadu_ps(mask, b.From(k, j + i).data)
                                    : _mm512_setzero_ps();
      }
      Transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) _mm512_store_ps(packed + (k + i) * kPanel + j, square[i]);
    }
  }
}

// Copies a[rows, depth], whose columns are contiguous, so that each tile's part is.
void PackA(Operand a, int64_t rows, int64_t depth, float* packed) {
  constexpr int64_t kStreams = 8;
  for (int64_t first = 0; first < depth; first += kStreams) {
    for (int64_t i = 0; i < rows; i += kTileRows) {
      for (int64_t k = first; k < std::min(depth, first + kStreams); ++k) {
        const float* from = a.data + k * a.column_stride + i;
        float* to = packed + i * depth + k * kTileRows;
        __builtin_prefetch(from + kStreams * a.column_stride, 0, 2);
        if (i + kTileRows <= rows) {
          std::memcpy(to, from, kTileRows * sizeof(float));
        } else {
          std::copy_n(from, rows - i, to);
        }
      }
    }
  }
}

// Lists the cache lines of b[depth, columns], and returns their count.
int64_t ListLines(Operand b, int64_t depth, int64_t columns, const float** lines) {
  if (b.column_stride != 1) {
    b = b.Transposed();
    std::swap(depth, columns);
  }
  int64_t count = 0;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < columns; j += kLanes) lines[count++] = b.data + k * b.row_stride + j;
  }
  return count;
}

// Multiplies `rows` rows of a, from `row`, by `depth` rows of b, from `k`.
void MultiplyBlock(const SgemmArguments& p, int64_t row, int64_t rows, int64_t k, int64_t depth,
                   Scratch& scratch) {
  const bool pack_a = p.a.column_stride != 1 && p.n > kPanel;
  if (pack_a) PackA(p.a.From(row, k), rows, depth, scratch.a);
  for (int64_t j = 0; j < p.n; j += kPanel) {
    const int64_t columns = std::min(kPanel, p.n - j);
    PackB(p.b.From(k, j), depth, columns, scratch.b);

    const bool last = j + kPanel >= p.n;
    const int64_t next_k = last ? k + depth : k;
    const int64_t next_j = last ? 0 : j + kPanel;
    const int64_t lines = ListLines(p.b.From(next_k, next_j), std::min(depth, p.k - next_k),
                                    std::min(kPanel, p.n - next_j), scratch.lines);
    // The later they come, the likelier they are to be still there when they are packed.
    const int64_t lines_per_tile = depth / 4;
    int64_t line = std::min<int64_t>(0, lines - rows / kTileRows * lines_per_tile);
    for (int64_t i = 0; i < rows; i += kTileRows, line += lines_per_tile) {
      const int64_t first = std::clamp<int64_t>(line, 0, lines);
      kTiles[std::min<int64_t>(kTileRows, rows - i) - 1][(columns - 1) / kLanes]({
          .depth = depth,
          .a = pack_a ? Operand{scratch.a + i * depth, 1, kTileRows} : p.a.From(row + i, k),
          .b = scratch.b,
          .c = p.c + (row + i) * p.c_stride + j,
          .c_stride = p.c_stride,
          .columns = columns,
          .scale = p.scale,
          .accumulate = p.accumulate || k > 0,
          .bias = p.bias != nullptr && k == 0 ? p.bias + j : nullptr,
          .lines = scratch.lines + first,
          .line_count = std::min(line + lines_per_tile, lines) - first,
      });
    }
  }
}

}  // namespace

bool CanRunSgemm() { return __builtin_cpu_supports("avx512f"); }

bool SgemmBeatsBlas() { return CanRunSgemm() && __builtin_cpu_is("amd"); }

void Sgemm(const SgemmArguments& arguments) {
  if (arguments.m == 0) return;
  thread_local const auto scratch = std::make_unique_for_overwrite<Scratch>();
  const int64_t rows = EvenBlock(arguments.m, kMaxRows, kTileRows);
  const int64_t depth = EvenBlock(arguments.k, kMaxDepth, kLanes);
  for (int64_t row = 0; row < arguments.m; row += rows) {
    for (int64_t k = 0; k < arguments.k; k += depth) {
      MultiplyBlock(arguments, row, std::min(rows, arguments.m - row), k,
                    std::min(depth, arguments.k - k), *scratch);
    }
  }
}

}  // namespace baton::kernels::internal

#else

namespace baton::kernels::internal {

bool CanRunSgemm() { return false; }
bool SgemmBeatsBlas() { return false; }
void Sgemm(const SgemmArguments& /*arguments*/) { std::abort(); }

}  // namespace baton::kernels::internal

#endif
