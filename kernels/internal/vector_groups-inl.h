// Groups of vectors, and their exponential. Long chains of dependent operations are run on several
// vectors in step, since the processor does not look far enough ahead to overlap them by itself.
// Highway includes this once for each instruction set, which is what its guard allows for.
#if defined(BATON_KERNELS_INTERNAL_VECTOR_GROUPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_INTERNAL_VECTOR_GROUPS_INL_H_
#undef BATON_KERNELS_INTERNAL_VECTOR_GROUPS_INL_H_
#else
#define BATON_KERNELS_INTERNAL_VECTOR_GROUPS_INL_H_
#endif

#include <array>
#include <cstdint>

#include "baton/kernels/internal/vectors-inl.h"

#define BATON_EACH(j) _Pragma("GCC unroll 4") for (int64_t j = 0; j < kGroup; ++j)

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::internal::HWY_NAMESPACE {

inline constexpr int64_t kGroup = 4;
inline constexpr int64_t kGroupLanes = kGroup * kLanes;
using Group = std::array<Floats, kGroup>;

HWY_INLINE Group LoadGroup(ConstRow x, int64_t i, int64_t n, float fill = 0) {
  Group group;
  if (n - i >= kGroupLanes) [[likely]] {
    BATON_EACH(j) group[j] = Load(x + i, j * kLanes, kGroupLanes);
  } else {
    BATON_EACH(j) group[j] = Load(x, i + j * kLanes, n, fill);
  }
  return group;
}

HWY_INLINE void StoreGroup(Row x, int64_t i, int64_t n, const Group& group) {
  if (n - i >= kGroupLanes) [[likely]] {
    BATON_EACH(j) Store(x + i, j * kLanes, kGroupLanes, group[j]);
  } else {
    BATON_EACH(j) Store(x, i + j * kLanes, n, group[j]);
  }
}

HWY_INLINE Group Zeros() {
  Group group;
  BATON_EACH(j) group[j] = All(0);
  return group;
}

HWY_INLINE float SumGroup(const Group& x) { return Sum((x[0] + x[1]) + (x[2] + x[3])); }

// Beyond this, exp(-x) is negligible beside 1. Zero in its place keeps subnormal numbers, which
// are slow, out of the products that follow.
inline constexpr float kNegligible = 60;

// For x up to 88. NaN stays NaN.
HWY_INLINE Group Exp(const Group& x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits: here, an exponent.
  constexpr float kRound = 12582912 + 127;
  Group power, rest, series;
  BATON_EACH(j) {
    const Floats rounded = hn::MulAdd(x[j], All(1.44269504F), All(kRound));
    const Floats whole = rounded - All(kRound);
    // log(2), in two parts.
    rest[j] = hn::MulAdd(whole, All(2.12194440e-4F), hn::NegMulAdd(whole, All(0.693359375F), x[j]));
    power[j] = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, rounded)));
    series[j] = All(1.0F / 5040);
  }
#pragma GCC unroll 7
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    BATON_EACH(j) series[j] = hn::MulAdd(series[j], rest[j], All(term));
  }
  BATON_EACH(j) series[j] = hn::IfThenZeroElse(x[j] < All(-kNegligible), series[j] * power[j]);
  return series;
}

}  // namespace baton::kernels::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
