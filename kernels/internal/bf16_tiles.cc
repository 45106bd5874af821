#include "baton/kernels/internal/bf16_tiles.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>

#define BATON_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))
#define BATON_INLINE BATON_BF16 __attribute__((always_inline)) inline

namespace baton::kernels::internal {
namespace {

using Bf16 = uint16_t;

// A mask of the first `count` of up to 32 lanes.
uint32_t FirstLanes(int64_t count) {
  return static_cast<uint32_t>((uint64_t{1} << std::clamp<int64_t>(count, 0, 32)) - 1);
}

// Rounds 32 floats.
BATON_INLINE __m512i Round(__m512 low, __m512 high) {
  return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low));
}

// The lanes of `mask` among 32 neighbours in depth, and zeros for the others.
BATON_INLINE __m512i LoadAlong(const Bf16* x, uint32_t mask) {
  return _mm512_maskz_loadu_epi16(mask, x);
}

BATON_INLINE __m512i LoadAlong(const float* x, uint32_t mask) {
  return Round(_mm512_maskz_loadu_ps(mask, x), _mm512_maskz_loadu_ps(mask >> 16, x + 16));
}

// Each value under the mask, in the low or the high half of a word. GCC 12 warns about the
// intrinsics that take no mask.
BATON_INLINE __m512i LoadLow(const Bf16* x, __mmask16 mask) {
  return _mm512_maskz_cvtepu16_epi32(0xffff, _mm256_maskz_loadu_epi16(mask, x));
}

BATON_INLINE __m512i LoadHigh(const Bf16* x, __mmask16 mask) {
  return _mm512_maskz_slli_epi32(0xffff, LoadLow(x, mask), 16);
}

// The pairs of x[i] and x[stride + i], each under its mask.
BATON_INLINE __m512i LoadAcross(const Bf16* x, int64_t stride, __mmask16 even, __mmask16 odd) {
  return _mm512_or_si512(LoadLow(x, even), LoadHigh(x + stride, odd));
}

BATON_INLINE __m512i LoadAcross(const float* x, int64_t stride, __mmask16 even, __mmask16 odd) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i zip = _mm512_add_epi32(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x10001)),
                                       _mm512_set1_epi32(16 << 16));
  return _mm512_permutexvar_epi16(
      zip, Round(_mm512_maskz_loadu_ps(even, x), _mm512_maskz_loadu_ps(odd, x + stride)));
}

// Four perfect shuffles of the rows transpose a square of 16.
BATON_INLINE void Transpose(__m512i (&rows)[kPairLanes]) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m512i mixed[kPairLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < 8; ++i) {
      mixed[2 * i] = _mm512_permutex2var_epi32(rows[i], low, rows[i + 8]);
      mixed[2 * i + 1] = _mm512_permutex2var_epi32(rows[i], high, rows[i + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kPairLanes; ++i) rows[i] = mixed[i];
  }
}

// One square of x[count, depth], which is contiguous in depth if `kAlong` and in count if not. It
// goes to packed[count, pair] if `kByRows`, and to packed[pair, count] if not.
template <bool kAlong, bool kByRows, typename T>
BATON_INLINE void PackSquare(const T* x, int64_t stride, int64_t count, int64_t depth, Pair* packed,
                             int64_t packed_stride) {
  __m512i square[kPairLanes];
  const uint32_t mask = FirstLanes(kAlong ? depth : count);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kPairLanes; ++i) {
    if constexpr (kAlong) {
      square[i] = i < count ? LoadAlong(x + i * stride, mask) : _mm512_setzero_si512();
    } else {
      square[i] = 2 * i < depth
                      ? LoadAcross(x + 2 * i * stride, stride, mask, 2 * i + 1 < depth ? mask : 0)
                      : _mm512_setzero_si512();
    }
  }
  if constexpr (kAlong != kByRows) Transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kPairLanes; ++i) _mm512_store_si512(packed + i * packed_stride, square[i]);
}

// Goes through the squares in the order of x's memory.
template <bool kAlong, bool kByRows, typename T>
BATON_BF16 void PackSquares(const T* x, int64_t stride, int64_t count, int64_t depth, Pair* packed,
                            int64_t packed_stride) {
  constexpr int64_t kDepth = 2 * kPairLanes;
  constexpr int64_t kLines = kAlong ? kPairLanes : kDepth;
  constexpr int64_t kElements = kAlong ? kDepth : kPairLanes;
  for (int64_t line = 0; line < (kAlong ? count : depth); line += kLines) {
    for (int64_t element = 0; element < (kAlong ? depth : count); element += kElements) {
      const int64_t i = kAlong ? line : element;
      const int64_t k = kAlong ? element : line;
      const T* from = x + line * stride + element;
      Pair* to = packed + (kByRows ? i * packed_stride + k / 2 : k / 2 * packed_stride + i);
      // Tiles prefetch the next panel, but nothing has asked for these rows.
      if (kByRows && element * sizeof(T) % 64 == 0) {
#pragma GCC unroll 32
        for (int64_t next = kLines; next < 2 * kLines; ++next) {
          __builtin_prefetch(from + next * stride, 0, 2);
        }
      }
      if (count - i >= kPairLanes && depth - k >= kDepth) {
        PackSquare<kAlong, kByRows>(from, stride, kPairLanes, kDepth, to, packed_stride);
      } else {
        PackSquare<kAlong, kByRows>(from, stride, count - i, depth - k, to, packed_stride);
      }
    }
  }
}

template <bool kByRows>
void Pack(MixedOperand x, int64_t count, int64_t depth, Pair* packed, int64_t packed_stride) {
  const auto pack = [&](const auto* data) {
    if (x.column_stride == 1) {
      PackSquares<true, kByRows>(data, x.row_stride, count, depth, packed, packed_stride);
    } else {
      PackSquares<false, kByRows>(data, x.column_stride, count, depth, packed, packed_stride);
    }
  };
  x.bf16 ? pack(static_cast<const Bf16*>(x.data)) : pack(static_cast<const float*>(x.data));
}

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
  if (accumulate) value = _mm512_add_ps(value, _mm512_maskz_loadu_ps(mask, out));
  mask == 0xffff ? _mm512_storeu_ps(out, value) : _mm512_mask_storeu_ps(out, mask, value);
}

BATON_INLINE void Finish(__m512 value, Bf16* out, __mmask16 mask, bool accumulate) {
  if (accumulate) value = _mm512_add_ps(value, _mm512_castsi512_ps(LoadHigh(out, mask)));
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

void PackPanel(MixedOperand b, int64_t depth, int64_t columns, Pair* packed) {
  Pack<false>(b.Transposed(), columns, depth, packed, kBf16Panel);
}

void PackRows(MixedOperand a, int64_t rows, int64_t depth, Pair* packed, int64_t stride) {
  Pack<true>(a, rows, depth, packed, stride);
}

}  // namespace baton::kernels::internal

#else

namespace baton::kernels::internal {

bool CanRunBf16Gemm() { return false; }
void MultiplyBf16Tile(const Bf16Tile&) { std::abort(); }
void PackPanel(MixedOperand, int64_t, int64_t, Pair*) { std::abort(); }
void PackRows(MixedOperand, int64_t, int64_t, Pair*, int64_t) { std::abort(); }

}  // namespace baton::kernels::internal

#endif
