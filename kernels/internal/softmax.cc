#include "baton/kernels/internal/softmax.h"

#include <algorithm>
#include <limits>

#include "baton/kernels/internal/vector_targets.h"

// Highway compiles this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/internal/softmax.cc"
#include "hwy/foreach_target.h"
// This header has to come after foreach_target.h.
#include "baton/kernels/internal/vector_groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::internal::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Denominator SoftmaxRow(float* x, float scale, Row y, int64_t n) {
  // Whatever a NaN does to the maximum, it reaches the total through its own exponential.
  Group highest = LoadGroup(x, 0, n, -kInfinity);
  for (int64_t i = kGroupLanes; i < n; i += kGroupLanes) {
    const Group values = LoadGroup(x, i, n, -kInfinity);
    BATON_EACH(j) highest[j] = hn::Max(highest[j], values[j]);
  }
  BATON_EACH(j) highest[0] = hn::Max(highest[0], highest[j]);
  const Floats top = hn::MaxOfLanes(kFloats, highest[0]);

  // Summed in blocks, since one float would lose the small terms of a large vocabulary.
  constexpr int64_t kBlock = 512;
  double total = 0;
  for (int64_t first = 0; first < n; first += kBlock) {
    Floats sum = All(0);
    for (int64_t i = first, end = std::min(n, first + kBlock); i < end; i += kGroupLanes) {
      // Rows tend to follow each other, and this loop leaves the memory idle.
      if (n > kBlock) {
        BATON_EACH(j) __builtin_prefetch(x + n + i + j * kLanes, 0, 2);
        if (y) BATON_EACH(j) __builtin_prefetch((y + (i + j * kLanes)).data, 0, 2);
      }
      Group values = LoadGroup(x, i, n, -kInfinity);
      BATON_EACH(j) values[j] = (values[j] - top) * All(scale);
      values = Exp(values);
      StoreGroup(x, i, n, values);
      BATON_EACH(j) sum += values[j];
    }
    total += Sum(sum);
  }
  const Floats inverse = All(1 / static_cast<float>(total));
  for (int64_t i = 0; y && i < n; i += kLanes) Store(y, i, n, Load(x, i, n) * inverse);
  return {static_cast<double>(hn::GetLane(top)) * scale, total};
}

static_assert(kSoftmaxStrip % kGroupLanes == 0);

HWY_INLINE Group LoadStrip(const float* x) { return LoadGroup(x, 0, kGroupLanes); }
HWY_INLINE void StoreStrip(Row x, const Group& group) { StoreGroup(x, 0, kGroupLanes, group); }

// Sets what is masked in the strip at `column` to -infinity, and returns each column's maximum.
HWY_INLINE Group MaskStrip(const SoftmaxColumnsArguments& p, int64_t column) {
  constexpr hn::RebindToSigned<hn::ScalableTag<float>> kIntegers;
  Group top;
  BATON_EACH(j) top[j] = All(-kInfinity);
  for (int32_t row = 0; row < p.rows; ++row) {
    float* x = p.x + row * p.stride + column;
    const auto index = hn::Set(kIntegers, row);
    Group values = LoadStrip(x);
    BATON_EACH(j) {
      const auto masked = hn::Or(hn::Lt(index, hn::LoadU(kIntegers, p.first + column + j * kLanes)),
                                 hn::Gt(index, hn::LoadU(kIntegers, p.last + column + j * kLanes)));
      values[j] = hn::IfThenElse(hn::RebindMask(kFloats, masked), All(-kInfinity), values[j]);
      top[j] = hn::Max(top[j], values[j]);
    }
    StoreStrip(x, values);
  }
  return top;
}

// With e = exp(scale · (x - max x)):  y = e / Σ e,  and  dx = scale · y · (dy - Σ y dy).
template <bool kBackward>
void SoftmaxStrip(const SoftmaxColumnsArguments p, int64_t column) {
  const Group top = MaskStrip(p, column);
  const int64_t end = p.rows * p.stride;
  // Summed in blocks, since one float would lose the small weights of a long context.
  const int64_t block = 128 * p.stride;
  Group total = Zeros(), expected = Zeros();
  for (int64_t first = column; first < end; first += block) {
    Group sum = Zeros(), products = Zeros();
    for (int64_t i = first, last = std::min(end, first + block); i < last; i += p.stride) {
      Group e = LoadStrip(p.x + i);
      BATON_EACH(j) e[j] = (e[j] - top[j]) * All(p.scale);
      e = Exp(e);
      StoreStrip(p.x + i, e);
      BATON_EACH(j) sum[j] += e[j];
      if constexpr (kBackward) {
        const Group dy = LoadStrip(p.dy + i);
        BATON_EACH(j) products[j] = hn::MulAdd(e[j], dy[j], products[j]);
      }
    }
    BATON_EACH(j) {
      total[j] += sum[j];
      expected[j] += products[j];
    }
  }
  Group inverse;
  BATON_EACH(j) {
    inverse[j] = All(1) / total[j];
    expected[j] *= inverse[j];
  }
  for (int64_t i = column; i < end; i += p.stride) {
    Group y = LoadStrip(p.x + i);
    BATON_EACH(j) y[j] *= inverse[j];
    StoreStrip(p.y + i, y);
    if constexpr (kBackward) {
      Group dx = LoadStrip(p.dy + i);
      BATON_EACH(j) dx[j] = y[j] * All(p.scale) * (dx[j] - expected[j]);
      StoreStrip(p.dx + i, dx);
    }
  }
}

void SoftmaxColumns(const SoftmaxColumnsArguments& p) {
  for (int64_t column = 0; column < p.columns; column += kGroupLanes) {
    p.dy == nullptr ? SoftmaxStrip<false>(p, column) : SoftmaxStrip<true>(p, column);
  }
}

}  // namespace
}  // namespace baton::kernels::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::internal {

Denominator SoftmaxRow(float* x, float scale, Row y, int64_t n) {
  BATON_DISPATCH(SoftmaxRow, x, scale, y, n);
}

void SoftmaxColumns(const SoftmaxColumnsArguments& arguments) {
  BATON_DISPATCH(SoftmaxColumns, arguments);
}

}  // namespace baton::kernels::internal
#endif
