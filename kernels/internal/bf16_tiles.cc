#include "baton/kernels/internal/bf16_tiles.h"

#include <array>
#include <cstdlib>
#include <cstring>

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

template <typename T, int kRows, int kVectors>
BATON_BF16 void MultiplyTile(const Bf16Tile& tile) {
  __m512 sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors;
    const int v = i % kVectors;
    sums[r][v] = tile.partial == nullptr
                     ? _mm512_setzero_ps()
                     : _mm512_load_ps(tile.partial + r * kBf16Panel + v * kPairLanes);
  }
  T* const c = static_cast<T*>(tile.c);
  const int64_t c_stride = tile.c_stride;
  const Pair* b = tile.b;
  // Prefetches are spread out, because a burst of misses would hold up the loads of b.
  uint64_t run = 0;
  for (const PairRows& stretch : tile.a) {
    const int64_t stride = stretch.stride;
    const char* a = stretch.data + tile.row * stride;
    for (int64_t rest = stretch.pairs / kPairsPerPrefetch; rest > 0; --rest, ++run) {
      if (run < kRows * 4) __builtin_prefetch(c + run / 4 * c_stride + run % 4 * kPairLanes, 0, 2);
      if (run < tile.prefetch.size()) __builtin_prefetch(tile.prefetch[run], 0, 2);
      __builtin_prefetch(a + (kRows + run % 4) * stride, 0, 2);
      __builtin_prefetch(a + (kRows + 4 + run % 2) * stride, 0, 2);
      // Unrolled, Clang loads the factors of all the steps first and spills the sums.
#pragma GCC unroll 1
      for (int j = 0; j < kPairsPerPrefetch; ++j, a += sizeof(Pair), b += kBf16Panel) {
        Step(a, stride, b, sums);
      }
    }
#pragma GCC unroll 1
    for (int64_t rest = stretch.pairs % kPairsPerPrefetch; rest > 0; --rest) {
      Step(a, stride, b, sums);
      a += sizeof(Pair);
      b += kBf16Panel;
    }
  }

  const __m512 scale = _mm512_set1_ps(tile.scale);
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const __mmask16 mask = v + 1 < kVectors ? 0xffff : FirstLanes(tile.columns - v * kPairLanes);
    const __m512 bias = tile.bias == nullptr
                            ? _mm512_setzero_ps()
                            : _mm512_maskz_loadu_ps(mask, tile.bias + v * kPairLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      Finish(_mm512_fmadd_ps(sums[r][v], scale, bias), c + r * c_stride + v * kPairLanes, mask,
             accumulate);
    }
  }
}

template <typename T, int kRows>
constexpr std::array kTilesOfHeight = {&MultiplyTile<T, kRows, 1>, &MultiplyTile<T, kRows, 2>,
                                       &MultiplyTile<T, kRows, 3>, &MultiplyTile<T, kRows, 4>};
template <typename T>
constexpr std::array kTiles = {kTilesOfHeight<T, 1>, kTilesOfHeight<T, 2>, kTilesOfHeight<T, 3>,
                               kTilesOfHeight<T, 4>, kTilesOfHeight<T, 5>, kTilesOfHeight<T, 6>};

}  // namespace

bool CanRunBf16Gemm() {
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl");
}

void MultiplyBf16Tile(const Bf16Tile& tile) {
  const auto& tiles = tile.c_bf16 ? kTiles<Bf16> : kTiles<float>;
  tiles[tile.rows - 1][(tile.columns - 1) / kPairLanes](tile);
}

}  // namespace baton::kernels::internal

#else

namespace baton::kernels::internal {

bool CanRunBf16Gemm() { return false; }
void MultiplyBf16Tile(const Bf16Tile&) { std::abort(); }

}  // namespace baton::kernels::internal

#endif
