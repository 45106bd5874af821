// The product of bf16_gemm.h on Intel's AMX, whose instructions multiply tiles of 16 by 16 pairs.
#ifndef BATON_KERNELS_INTERNAL_AMX_GEMM_H_
#define BATON_KERNELS_INTERNAL_AMX_GEMM_H_

#include "baton/kernels/internal/bf16_gemm.h"

namespace baton::kernels::internal {

// Whether the processor has AMX, and Linux lets this process use it. The first call asks for
// permission.
bool CanRunAmxGemm();

// Computes what `Bf16Gemm` does, but requires `CanRunAmxGemm`. It restores the thread's tile
// configuration afterwards, since oneDNN and MKL use the tiles too.
void AmxGemm(const GemmArguments& arguments);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_AMX_GEMM_H_
