// Each loop has two calls of its inner function. One is for whole squares or panels: given constant
// sizes, it compiles to plain loads and no branches. The other is for the edges.
#include "baton/kernels/internal/bf16_packing.h"

#include <cstdlib>

#include "baton/kernels/internal/bf16_vectors.h"
#include "baton/kernels/internal/dither.h"

namespace baton::kernels::internal {

#if defined(__x86_64__)

namespace {

constexpr int64_t kSquareDepth = int64_t{2} * kPairLanes;

// A panel of b that is no wider than this is in the cache, or its caller has prefetched it.
constexpr int64_t kNarrow = 64;

// `Dither` for 32 floats.
BATON_INLINE __m512i DitherAll(__m512 low, __m512 high) {
  const __m512i one = _mm512_set1_epi16(1);
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  // The indices 0, 2, 4 and so on, of the floats' lower halves.
  const __m512i lower = _mm512_add_epi32(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x40004)),
                                         _mm512_set1_epi32(2 << 16));
  const __m512i first = _mm512_castps_si512(low), second = _mm512_castps_si512(high);
  const __m512i dropped = _mm512_permutex2var_epi16(first, lower, second);
  const __m512i kept = _mm512_permutex2var_epi16(first, _mm512_add_epi16(lower, one), second);
  const __m512i next = _mm512_add_epi16(kept, one);
  const __m512i threshold =
      _mm512_sub_epi16(_mm512_mullo_epi16(next, _mm512_set1_epi16(kDitherStep)), one);
  return _mm512_mask_mov_epi16(kept, _mm512_cmpgt_epu16_mask(dropped, threshold), next);
}

// The lanes of `mask` among 32 neighbours as bf16, and zeros for the others.
BATON_INLINE __m512i LoadRounded(const Bf16* x, uint32_t mask) {
  return _mm512_maskz_loadu_epi16(mask, x);
}

BATON_INLINE __m512i LoadRounded(const float* x, uint32_t mask) {
  return DitherAll(_mm512_maskz_loadu_ps(mask, x), _mm512_maskz_loadu_ps(mask >> 16, x + 16));
}

// `LoadRounded` for 16 neighbours. The upper lanes of the result are undefined.
BATON_INLINE __m512i LoadHalf(const Bf16* x, __mmask16 mask) {
  return _mm512_castsi256_si512(_mm256_maskz_loadu_epi16(mask, x));
}

BATON_INLINE __m512i LoadHalf(const float* x, __mmask16 mask) {
  return DitherAll(_mm512_maskz_loadu_ps(mask, x), _mm512_setzero_ps());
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

// Packs one square from x[rows, depth], with zeros beyond those.
template <bool kForA, typename T>
BATON_INLINE void PackSquare(const T* x, int64_t stride, int64_t rows, int64_t depth, bool prefetch,
                             Pair* out, int64_t out_stride) {
  __m512i square[kPairLanes];
#pragma GCC unroll 16
  for (int row = 0; row < kPairLanes; ++row, x += stride) {
    square[row] = row < rows ? LoadRounded(x, FirstLanes(depth)) : _mm512_setzero_si512();
    if (prefetch) Prefetch(x + kPairLanes * stride);
  }
  if constexpr (!kForA) Transpose(square);
  StoreSquare(square, out, out_stride);
}

// Packs x[count, depth], which is contiguous in depth, and so holds its pairs already. The squares
// are [count, pair] if `kForA`, and [pair, count] if not.
template <bool kForA, typename T>
BATON_BF16 void PackAlong(const T* x, int64_t stride, int64_t count, int64_t depth, Squares to) {
  const bool prefetch = kForA || count > kNarrow;
  for (int64_t i = 0; i < count; i += kPairLanes, to.data += to.next_across) {
    Pair* out = to.data;
    for (int64_t k = 0; k < depth; k += kSquareDepth, out += to.next_in_depth) {
      const T* from = x + i * stride + k;
      if (!prefetch && count - i >= kPairLanes && depth - k >= kSquareDepth) {
        PackSquare<kForA>(from, stride, kPairLanes, kSquareDepth, false, out, to.row_stride);
      } else {
        PackSquare<kForA>(from, stride, count - i, depth - k, prefetch, out, to.row_stride);
      }
    }
  }
}

// The indices that interleave 16 lanes of two vectors, from lane `first`, into pairs.
BATON_INLINE __m512i Interleaving(int64_t first) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i from = _mm512_add_epi32(lanes, _mm512_set1_epi32(static_cast<int>(first)));
  return _mm512_add_epi32(_mm512_mullo_epi32(from, _mm512_set1_epi32(0x10001)),
                          _mm512_set1_epi32(32 << 16));
}

// Interleaves the first `rows` of two rows of `count` values into a row of each square across.
template <typename T>
BATON_INLINE void InterleaveRows(const T* even, int64_t stride, int64_t rows, int64_t count,
                                 Pair* out, int64_t next_across) {
  const T* odd = even + stride;
  for (int64_t i = 0; i < count; i += 32, out += 2 * next_across) {
    const uint32_t mask = FirstLanes(count - i);
    const __m512i upper = rows > 0 ? LoadRounded(even + i, mask) : _mm512_setzero_si512();
    const __m512i lower = rows > 1 ? LoadRounded(odd + i, mask) : _mm512_setzero_si512();
    Prefetch(even + 8 * stride + i);
    Prefetch(odd + 8 * stride + i);
    _mm512_store_si512(out, _mm512_permutex2var_epi16(upper, Interleaving(0), lower));
    if (count - i <= kPairLanes) break;
    _mm512_store_si512(out + next_across,
                       _mm512_permutex2var_epi16(upper, Interleaving(kPairLanes), lower));
  }
}

// Packs x[depth, count], which is contiguous in count, into squares of [pair, count]. It takes two
// rows at a time, from end to end, so that it reads memory in order.
template <typename T>
BATON_BF16 void PackBAcross(const T* x, int64_t stride, int64_t count, int64_t depth, Squares to) {
  for (int64_t first = 0; first < depth; first += kSquareDepth, to.data += to.next_in_depth) {
    Pair* out = to.data;
    for (int64_t k = first; k < first + kSquareDepth; k += 2, out += to.row_stride) {
      if (count == kNarrow && depth - k > 1) {
        InterleaveRows(x + k * stride, stride, 2, kNarrow, out, to.next_across);
      } else {
        InterleaveRows(x + k * stride, stride, depth - k, count, out, to.next_across);
      }
    }
  }
}

// Walks through the rows of x[depth, count] in the order of their addresses, and prefetches them.
template <typename T>
struct RowPrefetcher {
  BATON_INLINE void Advance() {
    Prefetch(row + column);
    column += 32;
    if (column < count) return;
    column = 0;
    row += stride;
  }

  const T* row;
  int64_t stride, count, column = 0;
};

// Packs one square of [count, pair] from x[depth, count], with zeros beyond those.
template <typename T>
BATON_INLINE void TransposeSquare(const T* x, int64_t stride, int64_t depth, int64_t count,
                                  RowPrefetcher<T>& next, Pair* out, int64_t out_stride) {
  const __mmask16 mask = FirstLanes(count);
  __m512i square[kPairLanes];
#pragma GCC unroll 16
  for (int pair = 0; pair < kPairLanes; ++pair, x += 2 * stride) {
    const __m512i upper = LoadHalf(x, 2 * pair < depth ? mask : 0);
    const __m512i lower = LoadHalf(x + stride, 2 * pair + 1 < depth ? mask : 0);
    square[pair] = _mm512_permutex2var_epi16(upper, Interleaving(0), lower);
    next.Advance();
  }
  Transpose(square);
  StoreSquare(square, out, out_stride);
}

// Packs x[depth, count], which is contiguous in count, into squares of [count, pair]. A square
// takes a little of each of 32 rows, so the next 32 are prefetched meanwhile.
template <typename T>
BATON_BF16 void PackAAcross(const T* x, int64_t stride, int64_t count, int64_t depth, Squares to) {
  for (int64_t k = 0; k < depth; k += kSquareDepth, to.data += to.next_in_depth) {
    RowPrefetcher<T> next = {x + (k + kSquareDepth) * stride, stride, count};
    Pair* out = to.data;
    for (int64_t i = 0; i < count; i += kPairLanes, out += to.next_across) {
      const T* from = x + k * stride + i;
      if (count - i >= kPairLanes && depth - k >= kSquareDepth) {
        TransposeSquare(from, stride, kSquareDepth, kPairLanes, next, out, to.row_stride);
      } else {
        TransposeSquare(from, stride, depth - k, count - i, next, out, to.row_stride);
      }
    }
  }
}

// Packs x[count, depth].
template <bool kForA>
void Pack(Operand x, int64_t count, int64_t depth, const Squares& to) {
  const auto pack = [&](const auto* data) {
    if (x.column_stride == 1) {
      PackAlong<kForA>(data, x.row_stride, count, depth, to);
    } else if constexpr (kForA) {
      PackAAcross(data, x.column_stride, count, depth, to);
    } else {
      PackBAcross(data, x.column_stride, count, depth, to);
    }
  };
  x.bf16 ? pack(static_cast<const Bf16*>(x.data)) : pack(static_cast<const float*>(x.data));
}

}  // namespace

void PackA(Operand a, int64_t rows, int64_t depth, const Squares& to) {
  Pack<true>(a, rows, depth, to);
}

void PackB(Operand b, int64_t depth, int64_t columns, const Squares& to) {
  Pack<false>(b.Transposed(), columns, depth, to);
}

#else

void PackA(Operand, int64_t, int64_t, const Squares&) { std::abort(); }
void PackB(Operand, int64_t, int64_t, const Squares&) { std::abort(); }

#endif

}  // namespace baton::kernels::internal
