// Sizes of, and memory for, the blocks into which a matrix product is cut to fit the caches.
//
// `Sgemm`, `Bf16Gemm` and `AmxGemm` compute c[m, n] = a[m, depth] b[depth, n] by one scheme. The
// rows of c are cut into blocks, the depth into passes, and the columns of b into panels that fit
// the second-level cache. Each panel is packed: copied to an aligned buffer in the order in which
// the inner loop reads it. The copy also does any transposing, padding with zeros and rounding to
// bf16, so the inner loop has one form, and its cost is shared by all the rows of the block. The
// rows of a are packed only if their layout does not suit the inner loop. That loop computes one
// tile of c (on AMX, a patch of four tiles), whose sums stay in registers for the whole pass, and
// meanwhile prefetches the operands that come next. gemm_sweeps.cc has the loops of `Sgemm` and
// `Bf16Gemm`, and shares their tiles among threads by work stealing. `AmxGemm` has loops of its
// own, and product.cc gives each thread a band of its c.
#ifndef BATON_KERNELS_INTERNAL_GEMM_BLOCKS_H_
#define BATON_KERNELS_INTERNAL_GEMM_BLOCKS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace baton::kernels::internal {

inline constexpr int64_t kLineBytes = 64;

inline int64_t Ceiling(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }
inline int64_t RoundUp(int64_t size, int64_t unit) { return Ceiling(size, unit) * unit; }

// The size, a multiple of `unit`, that cuts `size` evenly into the fewest blocks of at most `most`.
inline int64_t EvenBlock(int64_t size, int64_t most, int64_t unit) {
  return RoundUp(Ceiling(size, Ceiling(size, most)), unit);
}

// Memory that is aligned to a cache line, and that only grows.
template <typename T>
class Buffer {
 public:
  T* Reserve(int64_t count) {
    const size_t lines = Ceiling(count * sizeof(T), kLineBytes);
    if (lines > lines_.size()) lines_ = std::vector<Line>(lines);
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(kLineBytes) Line {
    T values[kLineBytes / sizeof(T)];
  };
  std::vector<Line> lines_;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_GEMM_BLOCKS_H_
