// The instruction sets for which Highway compiles the kernels. Include it before any of Highway's
// headers. Sets whose vectors have no fixed size are left out, because kernels keep them in arrays.
#ifndef BATON_KERNELS_INTERNAL_VECTOR_TARGETS_H_
#define BATON_KERNELS_INTERNAL_VECTOR_TARGETS_H_

#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS                                                                \
  (~(HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | \
     HWY_EMU128 | HWY_SCALAR))

// Calls the version of `function` for the best instruction set that this processor has.
#define BATON_DISPATCH(function, ...) \
  HWY_EXPORT_T(kVersions, function);  \
  return HWY_DYNAMIC_DISPATCH_T(kVersions)(__VA_ARGS__)

#endif  // BATON_KERNELS_INTERNAL_VECTOR_TARGETS_H_
