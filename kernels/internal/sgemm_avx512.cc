#include <algorithm>
#include <array>

#include "baton/kernels/internal/sgemm_tiles.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define BATON_AVX512 __attribute__((target("avx512f")))

namespace baton::kernels::internal {
namespace {

// A tile is 6 rows of 4 vectors: 24 of the 32 registers.
constexpr int kLanes = 16;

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

void Multiply(const Tile& tile) { kTiles[tile.rows - 1][(tile.columns - 1) / kLanes](tile); }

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

}  // namespace

const TileKernels* Avx512Tiles() {
  static constexpr TileKernels kKernels = {PackB, Multiply};
  return __builtin_cpu_supports("avx512f") ? &kKernels : nullptr;
}

}  // namespace baton::kernels::internal

#else

const baton::kernels::internal::TileKernels* baton::kernels::internal::Avx512Tiles() {
  return nullptr;
}

#endif
