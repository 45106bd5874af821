// Sizes of, and memory for, the blocks into which a matrix product is cut to fit the caches.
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
