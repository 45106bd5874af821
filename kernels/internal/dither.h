// Dithered rounding of a weight from fp32 to bf16.
//
// Published weights are usually bf16 values, and fine-tuning moves most of them by less than half
// the gap to the next one. Rounding to nearest would undo all those updates. Here each gap has its
// own threshold, above which a weight rounds away from zero, and the thresholds are spread evenly.
// So of the weights that have crossed a tenth of their gap, a tenth cross all of it, and a product
// sees the updates on average, as with stochastic rounding.
//
// The result depends only on the value, so it is the same in forward and backward, on any layout
// and after a resume. The rounding is monotonic, symmetric about zero, and exact for bf16 values.
// Its price is an error of up to a whole gap, with twice the variance of rounding to nearest.
#ifndef BATON_KERNELS_INTERNAL_DITHER_H_
#define BATON_KERNELS_INTERNAL_DITHER_H_

#include <bit>
#include <cstdint>

namespace baton::kernels::internal {

// The step between the thresholds of neighbouring gaps, modulo 2^16. It is near 2^16 / φ², since
// multiples of the golden ratio φ are spread most evenly. It is even so that the sign bit drops
// out.
inline constexpr uint16_t kDitherStep = 25034;

// Returns the bits of the bf16. A quiet NaN stays a NaN: where `next` would overflow into the sign,
// the threshold is 0xffff.
inline uint16_t Dither(float weight) {
  const auto bits = std::bit_cast<uint32_t>(weight);
  const auto kept = static_cast<uint16_t>(bits >> 16);
  const auto next = static_cast<uint16_t>(kept + 1);
  const auto threshold = static_cast<uint16_t>(next * kDitherStep - 1);
  return static_cast<uint16_t>(bits) > threshold ? next : kept;
}

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_DITHER_H_
