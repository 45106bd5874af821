// AVX-512 loads and conversions that the bf16 products share. Only for x86-64.
#ifndef BATON_KERNELS_INTERNAL_BF16_VECTORS_H_
#define BATON_KERNELS_INTERNAL_BF16_VECTORS_H_

#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <cstdint>

#define BATON_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16,prfchw")))
#define BATON_INLINE BATON_BF16 __attribute__((always_inline)) inline

namespace baton::kernels::internal {

using Bf16 = uint16_t;

// A mask of the first `count` of up to 32 lanes.
inline uint32_t FirstLanes(int64_t count) {
  return static_cast<uint32_t>((uint64_t{1} << std::clamp<int64_t>(count, 0, 32)) - 1);
}

// Rounds 32 floats to bf16.
BATON_INLINE __m512i Round(__m512 low, __m512 high) {
  return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low));
}

// The values under the mask as floats, and zeros for the others. GCC 12 warns about the intrinsics
// that take no mask.
BATON_INLINE __m512 LoadFloats(const Bf16* x, __mmask16 mask) {
  const __m512i words = _mm512_maskz_cvtepu16_epi32(0xffff, _mm256_maskz_loadu_epi16(mask, x));
  return _mm512_castsi512_ps(_mm512_maskz_slli_epi32(0xffff, words, 16));
}

BATON_INLINE __m512 LoadFloats(const float* x, __mmask16 mask) {
  return _mm512_maskz_loadu_ps(mask, x);
}

}  // namespace baton::kernels::internal

#endif

#endif  // BATON_KERNELS_INTERNAL_BF16_VECTORS_H_
