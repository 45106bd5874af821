// The terms of a product, laid end to end in depth and cut into passes that fit the caches.
#ifndef BATON_KERNELS_INTERNAL_GEMM_PASSES_H_
#define BATON_KERNELS_INTERNAL_GEMM_PASSES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "baton/kernels/internal/gemm.h"

namespace baton::kernels::internal {

// One pass: a list of whole terms, or of stretches of a long one.
using Pass = std::span<const GemmTerm>;

// The passes of one product. Reusing one object saves its allocations.
class Passes {
 public:
  // Cuts `terms` into passes. No pass is deeper than `most`, a multiple of 32, when each of its
  // terms is padded to `unit`.
  void Plan(std::span<const GemmTerm> terms, int64_t most, int64_t unit);

  // The depth of the deepest pass, with its padding.
  int64_t greatest_depth() const { return greatest_depth_; }
  size_t size() const { return passes_.size(); }
  Pass operator[](size_t index) const { return passes_[index]; }
  auto begin() const { return passes_.begin(); }
  auto end() const { return passes_.end(); }

  // Returns the cache lines of b to prefetch during the panel of `width` columns at `column`: those
  // of the pass's next panel, or else of the next pass's first. b has n columns. The result is
  // valid until this thread's next call.
  std::span<const char* const> LinesAfter(size_t index, int64_t column, int64_t width,
                                          int64_t n) const;

 private:
  std::vector<GemmTerm> stretches_;
  std::vector<Pass> passes_;
  int64_t greatest_depth_ = 0;
};

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_GEMM_PASSES_H_
