// The product of bf16_gemm.h on Intel's AMX, whose instructions multiply tiles of 16 by 16 pairs.
#ifndef BATON_KERNELS_INTERNAL_AMX_GEMM_H_
#define BATON_KERNELS_INTERNAL_AMX_GEMM_H_

#include "baton/kernels/internal/bf16_gemm.h"

namespace baton::kernels::internal {

// Whether the processor has AMX, and Linux lets this process use it. The first call asks for that.
bool CanRunAmxGemm();

// As `Bf16Gemm`, but requires `CanRunAmxGemm`. It leaves the thread's tiles as it found them
// configured, since oneDNN and MKL use them too.
void AmxGemm(const Bf16GemmArguments& arguments);

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_AMX_GEMM_H_
