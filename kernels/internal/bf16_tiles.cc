#include "baton/kernels/internal/bf16_tiles.h"

#include <array>
#include <cstdlib>
#include <cstring>

#include "baton/kernels/internal/bf16_packing.h"
#include "baton/kernels/internal/bf16_vectors.h"

#if defined(__x86_64__)

namespace baton::kernels::internal {
namespace {

template <int kRows, int kVectors>
BATON_INLINE void Step(const char* a, int64_t a_stride, const Pair* b,
                       __m512 (&sums)[kRows][kVectors]) {
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    int32_t pair = 0;
    std::memcpy(&pair, a + r * a_stride, sizeof(pair));
    const auto factor = reinterpret_cast<__m512bh>(_mm512_set1_epi32(pair));
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto other = reinterpret_cast<__m512bh>(_mm512_load_si512(b + v * kPairLanes));
      sums[r][v] = _mm512_dpbf16_ps(sums[r][v], factor, other);
    }
  }
}

// A masked store is slow on AMD's cores, so only the last vector of a ragged panel takes one.
BATON_INLINE void Finish(__m512 value, float* out, __mmask16 mask, bool accumulate) {
  if (accumulate) value = _mm512_add_ps(value, LoadFloats(out, mask));
  mask == 0xffff ? _mm512_storeu_ps(out, value) : _mm512_mask_storeu_ps(out, mask, value);
}

BATON_INLINE void Finish(__m512 value, Bf16* out, __mmask16 mask, bool accumulate) {
  if (accumulate) value = _mm512_add_ps(value, LoadFloats(out, mask));
  const auto rounded = reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(value));
  mask == 0xffff ? _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), rounded)
                 : _mm256_mask_storeu_epi16(out, mask, rounded);
}

// Multiplies the tile at `row` of the column. `line` counts through the lines to prefetch.
template <typename T, int kRows, int kVectors>
BATON_INLINE void MultiplyTile(const Tiles& tiles, int64_t row, uint64_t& line) {
  __m512 sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors;
    const int v = i % kVectors;
    sums[r][v] = tiles.partial == nullptr
                     ? _mm512_setzero_ps()
                     : _mm512_load_ps(tiles.partial + (row + r) * kPanelColumns + v * kPairLanes);
  }
  // A tile of one vector, as in LoRA's products, has too few sums to hide the instruction's
  // latency. It adds every other pair to a second set.
  constexpr int kSets = kVectors == 1 ? 2 : 1;
  [[maybe_unused]] __m512 other_sums[kRows][1] = {};
  const int64_t c_stride = tiles.c_stride;
  T* const c = static_cast<T*>(tiles.c) + row * c_stride;
  const Pair* b = tiles.b;
  // Prefetches are spread out, because a burst of misses would hold up the loads of b.
  uint64_t run = 0;
  for (const WordRows& stretch : tiles.a) {
    const int64_t stride = stretch.stride;
    const char* a = stretch.data + (tiles.row + row) * stride;
    for (int64_t rest = stretch.words / kWordsPerPrefetch; rest > 0; --rest, ++run, ++line) {
      if (run < kRows * 4) {
        __builtin_prefetch(c + run / 4 * c_stride + run % 4 * kPairLanes, /*write*/ 1);
        if (tiles.partial != nullptr) {
          __builtin_prefetch(tiles.partial + (row + kRows) * kPanelColumns + run * kPairLanes);
        }
      }
      if (line < tiles.lines.size()) __builtin_prefetch(tiles.lines[line]);
      __builtin_prefetch(a + (kRows + run % 4) * stride);
      __builtin_prefetch(a + (kRows + 4 + run % 2) * stride);
      // Unrolled, Clang loads the factors of all the steps first and spills the sums.
#pragma GCC unroll 1
      for (int j = 0; j < kWordsPerPrefetch; j += kSets) {
        Step(a, stride, b, sums);
        if constexpr (kSets == 2) Step(a + sizeof(Pair), stride, b + kPanelColumns, other_sums);
        a += kSets * sizeof(Pair);
        b += kSets * kPanelColumns;
      }
    }
#pragma GCC unroll 1
    for (int64_t rest = stretch.words % kWordsPerPrefetch; rest > 0; --rest) {
      Step(a, stride, b, sums);
      a += sizeof(Pair);
      b += kPanelColumns;
    }
  }

  if constexpr (kSets == 2) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) sums[r][0] = _mm512_add_ps(sums[r][0], other_sums[r][0]);
  }
  const __m512 scale = _mm512_set1_ps(tiles.scale);
  const bool accumulate = tiles.accumulate;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const __mmask16 mask = v + 1 < kVectors ? 0xffff : FirstLanes(tiles.columns - v * kPairLanes);
    const __m512 bias = tiles.bias == nullptr
                            ? _mm512_setzero_ps()
                            : _mm512_maskz_loadu_ps(mask, tiles.bias + v * kPairLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      Finish(_mm512_fmadd_ps(sums[r][v], scale, bias), c + r * c_stride + v * kPairLanes, mask,
             accumulate);
    }
  }
}

// Multiplies as many tiles of `kRows` rows as the column has room for.
template <typename T, int kRows, int kVectors>
BATON_BF16 void MultiplyTiles(const Tiles& given) {
  const Tiles tiles = given;  // A copy, which the stores to c cannot alias.
  uint64_t line = tiles.first_line;
  for (int64_t row = 0; row + kRows <= tiles.rows; row += kRows) {
    MultiplyTile<T, kRows, kVectors>(tiles, row, line);
  }
}

template <typename T, int kRows>
constexpr std::array kTilesOfHeight = {&MultiplyTiles<T, kRows, 1>, &MultiplyTiles<T, kRows, 2>,
                                       &MultiplyTiles<T, kRows, 3>, &MultiplyTiles<T, kRows, 4>};
template <typename T>
constexpr std::array kTiles = {kTilesOfHeight<T, 1>, kTilesOfHeight<T, 2>, kTilesOfHeight<T, 3>,
                               kTilesOfHeight<T, 4>, kTilesOfHeight<T, 5>, kTilesOfHeight<T, 6>};

}  // namespace

bool CanRunBf16Gemm() {
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl");
}

void MultiplyBf16Tiles(Tiles tiles) {
  const auto& by_height = tiles.c_bf16 ? kTiles<Bf16> : kTiles<float>;
  const int64_t last_vector = (tiles.columns - 1) / kPairLanes;
  by_height.back()[last_vector](tiles);
  const int64_t rest = tiles.rows % kTileRows;
  if (rest == 0) return;
  const int64_t done = tiles.rows - rest;
  tiles.row += done;
  tiles.rows = rest;
  if (tiles.partial != nullptr) tiles.partial += done * kPanelColumns;
  tiles.c = static_cast<char*>(tiles.c) + done * tiles.c_stride * (tiles.c_bf16 ? 2 : 4);
  tiles.lines = {};
  by_height[rest - 1][last_vector](tiles);
}

}  // namespace baton::kernels::internal

#else

namespace baton::kernels::internal {

bool CanRunBf16Gemm() { return false; }
void MultiplyBf16Tiles(Tiles) { std::abort(); }

}  // namespace baton::kernels::internal

#endif
