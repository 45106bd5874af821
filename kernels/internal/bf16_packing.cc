#include "baton/kernels/internal/bf16_packing.h"

#include <cstdlib>

#include "baton/kernels/internal/bf16_vectors.h"

namespace baton::kernels::internal {

#if defined(__x86_64__)

namespace {

constexpr int64_t kSquareDepth = int64_t{2} * kPairLanes;

// A panel of b that is no wider than this is in the cache, or its caller has prefetched it.
constexpr int64_t kNarrow = 64;

// The lanes of `mask` among 32 neighbours as bf16, and zeros for the others.
BATON_INLINE __m512i LoadRounded(const Bf16* x, uint32_t mask) {
  return _mm512_maskz_loadu_epi16(mask, x);
}

BATON_INLINE __m512i LoadRounded(const float* x, uint32_t mask) {
  return Round(_mm512_maskz_loadu_ps(mask, x), _mm512_maskz_loadu_ps(mask >> 16, x + 16));
}

// Prefetches 32 consecutive elements.
template <typename T>
BATON_INLINE void Prefetch(const T* x) {
  __builtin_prefetch(x, 0, 2);
  if constexpr (sizeof(T) == sizeof(float)) __builtin_prefetch(x + 16, 0, 2);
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

BATON_INLINE void StoreSquare(const __m512i (&rows)[kPairLanes], Pair* to, int64_t stride) {
#pragma GCC unroll 16
  for (int i = 0; i < kPairLanes; ++i) _mm512_store_si512(to + i * stride, rows[i]);
}

// Packs x[count, depth], which is contiguous in depth, and so holds its pairs already. The squares
// are [count, pair] if `kForA`, and [pair, count] if not.
template <bool kForA, typename T>
BATON_BF16 void PackAlong(const T* x, int64_t stride, int64_t count, int64_t depth, Squares to) {
  const bool prefetch = kForA || count > kNarrow;
  for (int64_t i = 0; i < count; i += kPairLanes, to.data += to.next_across) {
    Pair* out = to.data;
    for (int64_t k = 0; k < depth; k += kSquareDepth, out += to.next_in_depth) {
      const uint32_t mask = FirstLanes(depth - k);
      const T* from = x + i * stride + k;
      __m512i square[kPairLanes];
#pragma GCC unroll 16
      for (int row = 0; row < kPairLanes; ++row, from += stride) {
        square[row] = i + row < count ? LoadRounded(from, mask) : _mm512_setzero_si512();
        if (prefetch) Prefetch(from + kPairLanes * stride);
      }
      if constexpr (!kForA) Transpose(square);
      StoreSquare(square, out, to.row_stride);
    }
  }
}

// Packs x[depth, count], which is contiguous in count, into the same squares as `PackAlong`. It
// interleaves two rows at a time, from end to end, so that it reads memory in order.
template <bool kForA, typename T>
BATON_BF16 void PackAcross(const T* x, int64_t stride, int64_t count, int64_t depth, Squares to) {
  const bool prefetch = kForA || count > kNarrow;
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i low = _mm512_add_epi32(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x10001)),
                                       _mm512_set1_epi32(32 << 16));
  const __m512i high = _mm512_add_epi16(low, _mm512_set1_epi16(kPairLanes));
  const int64_t ahead = 8 * stride;
  for (int64_t first = 0; first < depth; first += kSquareDepth, to.data += to.next_in_depth) {
    for (int64_t k = first; k < first + kSquareDepth; k += 2) {
      const T* even = x + k * stride;
      const T* odd = even + stride;
      Pair* out = to.data + (k - first) / 2 * to.row_stride;
      for (int64_t i = 0; i < count; i += 32, out += 2 * to.next_across) {
        const uint32_t mask = FirstLanes(count - i);
        const __m512i upper = k < depth ? LoadRounded(even + i, mask) : _mm512_setzero_si512();
        const __m512i lower = k + 1 < depth ? LoadRounded(odd + i, mask) : _mm512_setzero_si512();
        if (prefetch) {
          Prefetch(even + ahead + i);
          Prefetch(odd + ahead + i);
        }
        _mm512_store_si512(out, _mm512_permutex2var_epi16(upper, low, lower));
        if (count - i <= kPairLanes) break;
        _mm512_store_si512(out + to.next_across, _mm512_permutex2var_epi16(upper, high, lower));
      }
    }
    for (int64_t i = 0; kForA && i < count; i += kPairLanes) {
      Pair* data = to.data + i / kPairLanes * to.next_across;
      __m512i square[kPairLanes];
#pragma GCC unroll 16
      for (int row = 0; row < kPairLanes; ++row)
        square[row] = _mm512_load_si512(data + row * to.row_stride);
      Transpose(square);
      StoreSquare(square, data, to.row_stride);
    }
  }
}

// Packs x[count, depth].
template <bool kForA>
void Pack(MixedOperand x, int64_t count, int64_t depth, const Squares& to) {
  const auto pack = [&](const auto* data) {
    if (x.column_stride == 1) {
      PackAlong<kForA>(data, x.row_stride, count, depth, to);
    } else {
      PackAcross<kForA>(data, x.column_stride, count, depth, to);
    }
  };
  x.bf16 ? pack(static_cast<const Bf16*>(x.data)) : pack(static_cast<const float*>(x.data));
}

}  // namespace

void PackA(MixedOperand a, int64_t rows, int64_t depth, const Squares& to) {
  Pack<true>(a, rows, depth, to);
}

void PackB(MixedOperand b, int64_t depth, int64_t columns, const Squares& to) {
  Pack<false>(b.Transposed(), columns, depth, to);
}

#else

void PackA(MixedOperand, int64_t, int64_t, const Squares&) { std::abort(); }
void PackB(MixedOperand, int64_t, int64_t, const Squares&) { std::abort(); }

#endif

}  // namespace baton::kernels::internal
