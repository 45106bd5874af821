// Full-width vectors of floats, loaded from and stored to rows of any length in fp32 or bf16.
// Highway includes this once for each instruction set, which is what its guard allows for.
#if defined(BATON_KERNELS_INTERNAL_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_INTERNAL_VECTORS_INL_H_
#undef BATON_KERNELS_INTERNAL_VECTORS_INL_H_
#else
#define BATON_KERNELS_INTERNAL_VECTORS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "baton/kernels/internal/row.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::internal::HWY_NAMESPACE {

namespace hn = ::hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::Rebind<hwy::bfloat16_t, hn::ScalableTag<float>> kHalves;
inline constexpr hn::RebindToUnsigned<hn::ScalableTag<float>> kWords;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Floats All(float x) { return hn::Set(kFloats, x); }

HWY_INLINE float Sum(Floats x) { return hn::ReduceSum(kFloats, x); }

// The vector at x[i], with `fill` in place of x[n] and beyond.
HWY_INLINE Floats Load(ConstRow x, int64_t i, int64_t n, float fill = 0) {
  const auto* halves = static_cast<const hwy::bfloat16_t*>(x.data);
  const auto* floats = static_cast<const float*>(x.data);
  if (n - i >= kLanes) [[likely]] {
    return x.bf16 ? hn::PromoteTo(kFloats, hn::LoadU(kHalves, halves + i))
                  : hn::LoadU(kFloats, floats + i);
  }
  const size_t count = std::max<int64_t>(n - i, 0);
  return hn::IfThenElse(hn::FirstN(kFloats, count),
                        x.bf16 ? hn::PromoteTo(kFloats, hn::LoadN(kHalves, halves + i, count))
                               : hn::LoadN(kFloats, floats + i, count),
                        All(fill));
}

// Stores the lanes that fall before x[n].
HWY_INLINE void Store(Row x, int64_t i, int64_t n, Floats value) {
  auto* halves = static_cast<hwy::bfloat16_t*>(x.data);
  auto* floats = static_cast<float*>(x.data);
  if (n - i >= kLanes) [[likely]] {
    x.bf16 ? hn::StoreU(hn::DemoteTo(kHalves, value), kHalves, halves + i)
           : hn::StoreU(value, kFloats, floats + i);
  } else if (i < n) {
    x.bf16 ? hn::StoreN(hn::DemoteTo(kHalves, value), kHalves, halves + i, n - i)
           : hn::StoreN(value, kFloats, floats + i, n - i);
  }
}

}  // namespace baton::kernels::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
