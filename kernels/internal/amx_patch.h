// The inner loop of `AmxGemm`. A patch is 32 by 32 sums, in four of the eight tile registers. The
// other four take two tiles of a and two of b at each step. Only for x86-64.
#ifndef BATON_KERNELS_INTERNAL_AMX_PATCH_H_
#define BATON_KERNELS_INTERNAL_AMX_PATCH_H_

#if defined(__x86_64__)
#include <cstddef>
#include <cstdint>

#include "baton/kernels/internal/bf16_gemm.h"
#include "baton/kernels/internal/bf16_packing.h"
#include "baton/kernels/internal/bf16_vectors.h"
#include "baton/kernels/internal/gemm_blocks.h"

#define BATON_AMX \
  __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16,prfchw,amx-tile,amx-bf16")))
#define BATON_AMX_INLINE BATON_AMX __attribute__((always_inline)) inline

namespace baton::kernels::internal {

inline constexpr int64_t kTile = kPairLanes;
inline constexpr int64_t kTilePairs = kTile * kTile;
inline constexpr int64_t kPatch = 2 * kTile;
// The depth of one step.
inline constexpr int64_t kStep = 2 * kTile;

// Whether each of a matrix's rows starts a cache line.
inline bool StartsLines(const void* matrix, size_t stride_bytes) {
  return (reinterpret_cast<uintptr_t>(matrix) | stride_bytes) % kLineBytes == 0;
}

// GCC's tile intrinsics do not tell the compiler that they read and write memory.
inline void CompilerBarrier() { asm volatile("" ::: "memory"); }

// Loads the patch's registers from sums[32, 32], whose rows are `stride` apart, or zeroes them if
// `sums` is null.
BATON_AMX_INLINE void StartPatch(const float* sums, int64_t stride) {
  CompilerBarrier();
  if (sums == nullptr) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    return;
  }
  _tile_stream_loadd(0, sums, 4 * stride);
  _tile_stream_loadd(1, sums + kTile, 4 * stride);
  _tile_stream_loadd(2, sums + kTile * stride, 4 * stride);
  _tile_stream_loadd(3, sums + kTile * stride + kTile, 4 * stride);
}

BATON_AMX_INLINE void StorePatch(float* sums, int64_t stride) {
  CompilerBarrier();
  _tile_stored(0, sums, 4 * stride);
  _tile_stored(1, sums + kTile, 4 * stride);
  _tile_stored(2, sums + kTile * stride, 4 * stride);
  _tile_stored(3, sums + kTile * stride + kTile, 4 * stride);
  CompilerBarrier();
}

// Adds the products of the upper and lower tiles of a with the left and right tiles of b. At an
// edge of c, `lower` or `right` is null. Streaming loads, which pass by the first-level cache, are
// faster unless the rows of a can stay there from one patch to the next, as `keep_a` says.
BATON_AMX_INLINE void StepPatch(const char* upper, const char* lower, int64_t a_stride_bytes,
                                bool keep_a, const Pair* left, const Pair* right) {
  if (keep_a) {
    _tile_loadd(4, upper, a_stride_bytes);
  } else {
    _tile_stream_loadd(4, upper, a_stride_bytes);
  }
  _tile_stream_loadd(6, left, kLineBytes);
  _tile_dpbf16ps(0, 4, 6);
  if (right != nullptr) {
    _tile_stream_loadd(7, right, kLineBytes);
    _tile_dpbf16ps(1, 4, 7);
  }
  if (lower == nullptr) return;
  if (keep_a) {
    _tile_loadd(5, lower, a_stride_bytes);
  } else {
    _tile_stream_loadd(5, lower, a_stride_bytes);
  }
  _tile_dpbf16ps(2, 5, 6);
  if (right != nullptr) _tile_dpbf16ps(3, 5, 7);
}

// A patch whose sums are done. It is scaled and stored in c a few rows at a time, by the vector
// units, while the tile unit works on the next.
template <typename T>
class FinishedPatch {
 public:
  // `room` is for 32 by 32 floats, and starts a cache line.
  FinishedPatch(const GemmArguments& p, float* room)
      : room_(room), stride_(p.c_stride), scale_(p.scale), accumulate_(p.accumulate) {
    // A large fp32 result is a gradient or logits. Neither is read soon, and writing past the
    // caches saves reading it first.
    constexpr int64_t kLeastStreamed = 96 << 10;
    streams_ = sizeof(T) == sizeof(float) && !p.accumulate && !p.in_cache &&
               p.m * p.n >= kLeastStreamed && StartsLines(p.c, p.c_stride * sizeof(T));
  }

  // Takes the sums of c[rows, columns] from the tile registers. The last patch must be all stored.
  BATON_AMX_INLINE void Take(T* c, int64_t rows, int64_t columns, const float* bias) {
    StorePatch(room_, kPatch);
    sums_ = room_;
    c_ = c;
    rows_ = rows;
    mask_ = FirstLanes(columns);
    bias_ = bias;
  }

  BATON_AMX_INLINE void StoreRows(int64_t count) {
    const __mmask16 left = mask_, right = mask_ >> kTile;
    const __m512 scale = _mm512_set1_ps(scale_);
    for (; count > 0 && rows_ > 0; --count, --rows_, sums_ += kPatch, c_ += stride_) {
      __m512 low = _mm512_mul_ps(_mm512_load_ps(sums_), scale);
      __m512 high = _mm512_mul_ps(_mm512_load_ps(sums_ + kTile), scale);
      if (bias_ != nullptr) {
        low = _mm512_add_ps(low, LoadFloats(bias_, left));
        high = _mm512_add_ps(high, LoadFloats(bias_ + kTile, right));
      }
      if (accumulate_) {
        __builtin_prefetch(c_ + 2 * kPatch, 0, 2);
        __builtin_prefetch(c_ + 2 * kPatch + kTile, 0, 2);
        low = _mm512_add_ps(low, LoadFloats(c_, left));
        high = _mm512_add_ps(high, LoadFloats(c_ + kTile, right));
      }
      if constexpr (sizeof(T) != sizeof(float)) {
        _mm512_mask_storeu_epi16(c_, mask_, Round(low, high));
      } else if (streams_ && right == 0xffff) {
        _mm512_stream_ps(c_, low);
        _mm512_stream_ps(c_ + kTile, high);
      } else {
        _mm512_mask_storeu_ps(c_, left, low);
        _mm512_mask_storeu_ps(c_ + kTile, right, high);
      }
    }
  }

  // Stores the rest, and makes what went past the caches visible to other threads.
  BATON_AMX_INLINE void Flush() {
    StoreRows(kPatch);
    if (streams_) _mm_sfence();
  }

 private:
  float* room_;
  int64_t stride_;
  float scale_;
  bool accumulate_, streams_;
  const float* sums_ = nullptr;
  T* c_ = nullptr;
  int64_t rows_ = 0;
  uint32_t mask_ = 0;  // The patch's columns that lie inside c.
  const float* bias_ = nullptr;
};

}  // namespace baton::kernels::internal

#endif

#endif  // BATON_KERNELS_INTERNAL_AMX_PATCH_H_
