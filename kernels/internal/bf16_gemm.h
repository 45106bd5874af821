// A matrix product that multiplies in bf16 and sums in fp32, for AVX512-BF16.
//
// ATen's bf16 product takes only bf16 operands and rounds its result. This one rounds an fp32
// operand by `Dither` as it packs it, so that a master weight needs no bf16 copy, and adds to an
// fp32 gradient.
#ifndef BATON_KERNELS_INTERNAL_BF16_GEMM_H_
#define BATON_KERNELS_INTERNAL_BF16_GEMM_H_

#include "baton/kernels/internal/gemm.h"

namespace baton::kernels::internal {

// Whether the processor has the AVX-512 instructions that `Bf16Gemm` needs.
bool CanRunBf16Gemm();

// Computes c on the calling thread. Requires `CanRunBf16Gemm` and at least one term. A bf16 result
// is rounded once.
void Bf16Gemm(const GemmArguments& arguments);

// Computes the same bits as `Bf16Gemm`, on LibTorch's intra-op threads.
void ParallelBf16Gemm(const GemmArguments& arguments);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_BF16_GEMM_H_
