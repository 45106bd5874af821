// An fp32 matrix product, blocked and packed as gemm_blocks.h describes. It exists because MKL,
// which LibTorch calls, runs well below the processor's limit on AMD's cores, most of all with few
// rows, and cannot add LoRA's product to the weight's in one pass.
#ifndef BATON_KERNELS_INTERNAL_SGEMM_H_
#define BATON_KERNELS_INTERNAL_SGEMM_H_

#include "baton/kernels/internal/gemm.h"

namespace baton::kernels::internal {

// Whether `Sgemm` is expected to beat LibTorch's BLAS on large matrices.
bool SgemmBeatsBlas();

// Computes c on the calling thread. Requires at least one term, and every matrix in fp32, except
// that a b may be in bf16. An element's rounding depends only on the depths and the layouts of a,
// so cutting c into parts does not change it.
void Sgemm(const GemmArguments& arguments);

// Computes the same bits as `Sgemm`, on LibTorch's intra-op threads.
void ParallelSgemm(const GemmArguments& arguments);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_SGEMM_H_
