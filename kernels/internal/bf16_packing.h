// Copies the operands of a bf16 product into the form that its instructions multiply. The unit is
// the pair: two bf16 values that are neighbours in depth, in one 32-bit word. Operands are packed
// in squares of 16 by 16 pairs, with zeros beyond their edges. Requires `CanRunBf16Gemm`.
#ifndef BATON_KERNELS_INTERNAL_BF16_PACKING_H_
#define BATON_KERNELS_INTERNAL_BF16_PACKING_H_

#include <cstdint>

#include "baton/kernels/internal/bf16_gemm.h"

namespace baton::kernels::internal {

using Pair = uint32_t;

// The pairs in a vector, in a cache line, and along a side of a square.
inline constexpr int kPairLanes = 16;

// Where the squares go. `data` is aligned to a cache line, and the distances are in pairs.
struct Squares {
  Pair* data;
  int64_t row_stride;   // Between the rows of one square.
  int64_t next_across;  // To the square of the next 16 rows of a, or the next 16 columns of b.
  int64_t next_in_depth;
};

// Copies a[rows, depth] to squares of [row, pair].
void PackA(Operand a, int64_t rows, int64_t depth, const Squares& to);

// Copies b[depth, columns] to squares of [pair, column].
void PackB(Operand b, int64_t depth, int64_t columns, const Squares& to);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_BF16_PACKING_H_
