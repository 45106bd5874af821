#include "baton/kernels/internal/gemm_passes.h"

#include <algorithm>

#include "baton/kernels/internal/gemm_blocks.h"

namespace baton::kernels::internal {

void Passes::Plan(std::span<const GemmTerm> terms, int64_t most, int64_t unit) {
  greatest_depth_ = 0;
  stretches_.clear();
  passes_.clear();
  for (const GemmTerm& term : terms) {
    const int64_t step = EvenBlock(term.depth, most, 32);
    for (int64_t k = 0; k < term.depth; k += step) {
      stretches_.push_back({term.a.From(0, k), term.b.From(k, 0), std::min(step, term.depth - k)});
    }
  }
  int64_t depth = most;
  for (const GemmTerm& stretch : stretches_) {
    const int64_t padded = RoundUp(stretch.depth, unit);
    if (depth + padded > most) {
      passes_.emplace_back(&stretch, 0);
      depth = 0;
    }
    passes_.back() = {passes_.back().data(), passes_.back().size() + 1};
    depth += padded;
    greatest_depth_ = std::max(greatest_depth_, depth);
  }
}

std::span<const char* const> Passes::LinesAfter(size_t index, int64_t column, int64_t width,
                                                int64_t n) const {
  column += width;
  if (column >= n) {
    if (++index == size()) return {};
    column = 0;
  }
  const int64_t columns = std::min(width, n - column);
  thread_local Buffer<const char*> buffer;
  // No line holds fewer than one of the panel's elements.
  const char** lines = buffer.Reserve(greatest_depth_ * width);
  size_t count = 0;
  for (const GemmTerm& term : passes_[index]) {
    const Operand b = term.b.From(0, column);
    const bool by_rows = b.column_stride == 1;
    const int64_t stride = (by_rows ? b.row_stride : b.column_stride) * b.element_size();
    const int64_t bytes = (by_rows ? columns : term.depth) * b.element_size();
    const char* run = static_cast<const char*>(b.data);
    for (int64_t i = by_rows ? term.depth : columns; i > 0; --i, run += stride) {
      for (int64_t j = 0; j < bytes; j += kLineBytes) lines[count++] = run + j;
    }
  }
  return {lines, count};
}

}  // namespace baton::kernels::internal
