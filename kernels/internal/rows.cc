#include "baton/kernels/internal/rows.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "baton/kernels/internal/vector_targets.h"

// Highway compiles this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/internal/rows.cc"
#include "hwy/foreach_target.h"
// This header has to come after foreach_target.h.
#include "baton/kernels/internal/vector_groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::internal::HWY_NAMESPACE {
namespace {

// The sigmoid of -x.
HWY_INLINE Group FallingSigmoid(const Group& x) {
  Group gate = Exp(x);
  BATON_EACH(j) gate[j] = hn::IfThenZeroElse(x[j] > All(kNegligible), All(1) / (All(1) + gate[j]));
  return gate;
}

HWY_INLINE Group Sigmoid(Group x) {
  BATON_EACH(j) x[j] = hn::Neg(x[j]);
  return FallingSigmoid(x);
}

// GELU is x * sigmoid(kLinear * x + kCubic * x^3).
constexpr float kLinear = 1.59576912F;
constexpr float kCubic = kLinear * 0.044715F;

HWY_INLINE Group GeluGate(const Group& x) {
  Group exponent;
  BATON_EACH(j) exponent[j] = x[j] * hn::MulAdd(x[j] * x[j], All(-kCubic), All(-kLinear));
  return FallingSigmoid(exponent);
}

struct Moments {
  float mean, inverse_deviation;
};

HWY_INLINE float MeanOf(ConstRow x, int64_t n) {
  // Summing differences from one element keeps a large common offset from swamping the spread.
  const float origin = hn::GetLane(Load(x, 0, n));
  Group sum = Zeros();
  for (int64_t i = 0; i < n; i += kGroupLanes) {
    const Group values = LoadGroup(x, i, n, origin);
    BATON_EACH(j) sum[j] += values[j] - All(origin);
  }
  return origin + SumGroup(sum) / static_cast<float>(n);
}

HWY_INLINE Moments MomentsOf(Normalization norm, ConstRow x, int64_t n) {
  const float mean = norm.centered ? MeanOf(x, n) : 0;
  Group squares = Zeros();
  for (int64_t i = 0; i < n; i += kGroupLanes) {
    const Group values = LoadGroup(x, i, n, mean);
    BATON_EACH(j) squares[j] = hn::MulAdd(values[j] - All(mean), values[j] - All(mean), squares[j]);
  }
  return {mean, 1 / std::sqrt(SumGroup(squares) / static_cast<float>(n) + norm.epsilon)};
}

// Prefetches the memory some way ahead of the group at x[i].
HWY_INLINE void Prefetch(ConstRow x, int64_t i) {
  constexpr int64_t kAheadBytes = 2048;
  const char* ahead = static_cast<const char*>((x + i).data) + kAheadBytes;
  for (int64_t j = 0; j < kGroupLanes * 2; j += 64) __builtin_prefetch(ahead + j);
  if (x.bf16) return;
  for (int64_t j = kGroupLanes * 2; j < kGroupLanes * 4; j += 64) __builtin_prefetch(ahead + j);
}

void CopyRow(ConstRow x, Row y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroupLanes) StoreGroup(y, i, n, LoadGroup(x, i, n));
}

// Prefetches a later row of n values. The hardware prefetcher misses strides as long as these can
// be.
HWY_INLINE void PrefetchRow(StridedRows x, int64_t n) {
  constexpr int64_t kAheadRows = 32;
  const Row row = x.first + kAheadRows * x.stride;
  for (int64_t i = 0; i < n; i += row.bf16 ? 32 : 16) __builtin_prefetch((row + i).data);
}

void CopyRows(StridedRows x, StridedRows y, int64_t rows, int64_t n) {
  for (; rows > 0; --rows, x.first = x.first + x.stride, y.first = y.first + y.stride) {
    PrefetchRow(x.stride > y.stride ? x : y, n);
    for (int64_t i = 0; i < n; i += kGroupLanes)
      StoreGroup(y.first, i, n, LoadGroup(x.first, i, n));
  }
}

void AddRows(ConstRow x, ConstRow y, Row sum, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) Store(sum, i, n, Load(x, i, n) + Load(y, i, n));
}

void AddDotProducts(const float* x, ConstRow matrix, int64_t stride, int64_t rows, float* y,
                    int64_t n) {
  for (int64_t row = 0; row < rows; ++row, matrix = matrix + stride) {
    Group sums = Zeros();
    for (int64_t i = 0; i < n; i += kGroupLanes) {
      Prefetch(matrix, i);
      const Group left = LoadGroup(x, i, n);
      const Group right = LoadGroup(matrix, i, n);
      BATON_EACH(j) sums[j] = hn::MulAdd(left[j], right[j], sums[j]);
    }
    y[row] += SumGroup(sums);
  }
}

void MixRows(const float* weights, ConstRow matrix, int64_t rows, float* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroupLanes) {
    Group sums = Zeros();
    for (int64_t row = 0; row < rows; ++row) {
      const Group values = LoadGroup(matrix + row * n, i, n);
      BATON_EACH(j) sums[j] = hn::MulAdd(values[j], All(weights[row]), sums[j]);
    }
    StoreGroup(y, i, n, sums);
  }
}

void GeluRow(ConstRow x, Row y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroupLanes) {
    Prefetch(x, i);
    Group values = LoadGroup(x, i, n);
    const Group gate = GeluGate(values);
    BATON_EACH(j) values[j] *= gate[j];
    StoreGroup(y, i, n, values);
  }
}

void GeluRowBackward(ConstRow x, ConstRow dy, Row dx, Row y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroupLanes) {
    Prefetch(x, i);
    Prefetch(dy, i);
    Group values = LoadGroup(x, i, n);
    const Group gate = GeluGate(values);
    Group result = LoadGroup(dy, i, n);
    BATON_EACH(j) {
      const Floats inner =
          values[j] * hn::MulAdd(values[j] * values[j], All(3 * kCubic), All(kLinear));
      result[j] *= gate[j] * hn::MulAdd(inner, All(1) - gate[j], All(1));
      values[j] *= gate[j];
    }
    StoreGroup(dx, i, n, result);
    if (y) StoreGroup(y, i, n, values);
  }
}

void SwiGluRow(ConstRow x, Row y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroupLanes) {
    Prefetch(x + n, i);
    Prefetch(x + 2 * n, i);
    Group values = LoadGroup(x, i, n);
    const Group gate = Sigmoid(values);
    const Group up = LoadGroup(x + n, i, n);
    BATON_EACH(j) values[j] = values[j] * gate[j] * up[j];
    StoreGroup(y, i, n, values);
  }
}

void SwiGluRowBackward(ConstRow x, ConstRow dy, Row dx, Row y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroupLanes) {
    Prefetch(x + n, i);
    Prefetch(x + 2 * n, i);
    Prefetch(dy, i);
    const Group values = LoadGroup(x, i, n);
    const Group gate = Sigmoid(values);
    const Group up = LoadGroup(x + n, i, n);
    const Group incoming = LoadGroup(dy, i, n);
    Group dvalues, dup, result;
    BATON_EACH(j) {
      const Floats silu = values[j] * gate[j];
      dvalues[j] = incoming[j] * up[j] * hn::MulAdd(silu, All(1) - gate[j], gate[j]);
      dup[j] = incoming[j] * silu;
      result[j] = silu * up[j];
    }
    StoreGroup(dx, i, n, dvalues);
    StoreGroup(dx + n, i, n, dup);
    if (y) StoreGroup(y, i, n, result);
  }
}

// The low 32 bits of `value`, in every lane.
HWY_INLINE auto AllWords(uint64_t value) { return hn::Set(kWords, static_cast<uint32_t>(value)); }

void MaskRow(const RowMask& mask, ConstRow x, ConstRow addend, Row y, int64_t n) {
  const auto threshold =
      AllWords(static_cast<uint64_t>(std::min(mask.probability * 0x1p32, 0x1p32 - 1)));
  const auto second_key = AllWords(mask.key >> 32);
  auto counter = hn::Iota(kWords, 0) + AllWords(mask.key + mask.first);
  for (int64_t i = 0; i < n; i += kLanes, counter += AllWords(kLanes)) {
    // MurmurHash3's finalizer. The key's upper half enters between its two rounds, so that no row's
    // mask is a shifted copy of another's.
    auto hash = (counter ^ hn::ShiftRight<16>(counter)) * AllWords(0x85ebca6b) ^ second_key;
    hash = (hash ^ hn::ShiftRight<13>(hash)) * AllWords(0xc2b2ae35);
    hash ^= hn::ShiftRight<16>(hash);
    const Floats kept = hn::IfThenZeroElse(hn::RebindMask(kFloats, hash < threshold), All(1));
    Store(y, i, n, hn::MulAdd(Load(x, i, n), kept, addend ? Load(addend, i, n) : All(0)));
  }
}

void RotateRows(StridedRows x, const Angles& angles, StridedRows y, int64_t rows, int64_t n) {
  auto [cos, sin, stride, sign] = angles;
  for (; rows > 0; --rows, x.first = x.first + x.stride, y.first = y.first + y.stride) {
    PrefetchRow(x.stride > y.stride ? x : y, 2 * n);
    for (int64_t i = 0; i < n; i += kLanes) {
      const Floats first = Load(x.first, i, n);
      const Floats second = Load(x.first + n, i, n);
      const Floats c = Load(cos, i, n);
      const Floats s = Load(sin, i, n) * All(sign);
      Store(y.first, i, n, hn::NegMulAdd(second, s, first * c));
      Store(y.first + n, i, n, hn::MulAdd(first, s, second * c));
    }
    cos += stride;
    sin += stride;
  }
}

void NormalizeRow(Normalization norm, ConstRow x, const float* weight, const float* bias, Row y,
                  int64_t n) {
  const auto [mean, inverse] = MomentsOf(norm, x, n);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats normal = (Load(x, i, n) - All(mean)) * All(inverse);
    const Floats shift = bias == nullptr ? All(0) : Load(bias, i, n);
    Store(y, i, n, hn::MulAdd(normal, Load(weight, i, n), shift));
  }
}

void NormalizeRowBackward(Normalization norm, ConstRow x, const float* weight, ConstRow dy,
                          ConstRow bypass, Row dx, float* dweight, float* dbias, int64_t n) {
  const auto [mean, inverse] = MomentsOf(norm, x, n);
  Floats sum = All(0);
  Floats products = All(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    // Rows tend to follow each other.
    for (const ConstRow row : {x, dy, bypass ? bypass : x, ConstRow(dx)}) {
      __builtin_prefetch((row + (2 * n + i)).data);
    }
    const Floats normal = (Load(x, i, n, mean) - All(mean)) * All(inverse);
    const Floats incoming = Load(dy, i, n);
    const Floats weighted = incoming * Load(weight, i, n);
    sum += weighted;
    products = hn::MulAdd(weighted, normal, products);
    if (dweight != nullptr) Store(dweight, i, n, hn::MulAdd(incoming, normal, Load(dweight, i, n)));
    if (dbias != nullptr) Store(dbias, i, n, Load(dbias, i, n) + incoming);
  }
  const Floats offset = All(norm.centered ? Sum(sum) / static_cast<float>(n) : 0);
  const Floats slope = All(Sum(products) / static_cast<float>(n));
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats normal = (Load(x, i, n) - All(mean)) * All(inverse);
    const Floats weighted = hn::MulSub(Load(dy, i, n), Load(weight, i, n), offset);
    const Floats gradient = hn::NegMulAdd(normal, slope, weighted) * All(inverse);
    Store(dx, i, n, bypass ? gradient + Load(bypass, i, n) : gradient);
  }
}

void AdamWRow(const AdamWStep& step, const float* gradient, float* parameter, float* average,
              float* square, int64_t n) {
  const Floats factor = All(static_cast<float>(step.gradient_factor));
  const Floats decay = All(static_cast<float>(1 - step.rate * step.weight_decay));
  const Floats blend1 = All(static_cast<float>(1 - step.beta1));
  const Floats blend2 = All(static_cast<float>(1 - step.beta2));
  const Floats beta2 = All(static_cast<float>(step.beta2));
  const Floats epsilon = All(static_cast<float>(step.epsilon));
  const Floats rate = All(static_cast<float>(step.rate / (1 - std::pow(step.beta1, step.step))));
  const Floats unbias = All(static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, step.step))));
  for (int64_t i = 0; i < n; i += kLanes) {
    constexpr int64_t kAhead = 256;
    for (const float* array : std::array<const float*, 4>{gradient, parameter, average, square}) {
      __builtin_prefetch(array + i + kAhead);
    }
    const Floats g = Load(gradient, i, n) * factor;
    const Floats old = Load(average, i, n);
    const Floats m = hn::MulAdd(g - old, blend1, old);
    const Floats v = hn::MulAdd(Load(square, i, n), beta2, g * blend2 * g);
    const Floats update = m * rate / hn::MulAdd(hn::Sqrt(v), unbias, epsilon);
    Store(average, i, n, m);
    Store(square, i, n, v);
    Store(parameter, i, n, hn::MulSub(Load(parameter, i, n), decay, update));
  }
}

}  // namespace
}  // namespace baton::kernels::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels::internal {

void CopyRow(ConstRow x, Row y, int64_t n) { BATON_DISPATCH(CopyRow, x, y, n); }

void CopyRows(StridedRows x, StridedRows y, int64_t rows, int64_t n) {
  BATON_DISPATCH(CopyRows, x, y, rows, n);
}

void AddRows(ConstRow x, ConstRow y, Row sum, int64_t n) { BATON_DISPATCH(AddRows, x, y, sum, n); }

void AddDotProducts(const float* x, ConstRow matrix, int64_t stride, int64_t rows, float* y,
                    int64_t n) {
  BATON_DISPATCH(AddDotProducts, x, matrix, stride, rows, y, n);
}

void MixRows(const float* weights, ConstRow matrix, int64_t rows, float* y, int64_t n) {
  BATON_DISPATCH(MixRows, weights, matrix, rows, y, n);
}

void GeluRow(ConstRow x, Row y, int64_t n) { BATON_DISPATCH(GeluRow, x, y, n); }

void GeluRowBackward(ConstRow x, ConstRow dy, Row dx, Row y, int64_t n) {
  BATON_DISPATCH(GeluRowBackward, x, dy, dx, y, n);
}

void SwiGluRow(ConstRow x, Row y, int64_t n) { BATON_DISPATCH(SwiGluRow, x, y, n); }

void SwiGluRowBackward(ConstRow x, ConstRow dy, Row dx, Row y, int64_t n) {
  BATON_DISPATCH(SwiGluRowBackward, x, dy, dx, y, n);
}

void MaskRow(const RowMask& mask, ConstRow x, ConstRow addend, Row y, int64_t n) {
  BATON_DISPATCH(MaskRow, mask, x, addend, y, n);
}

void RotateRows(StridedRows x, const Angles& angles, StridedRows y, int64_t rows, int64_t n) {
  BATON_DISPATCH(RotateRows, x, angles, y, rows, n);
}

void NormalizeRow(Normalization norm, ConstRow x, const float* weight, const float* bias, Row y,
                  int64_t n) {
  BATON_DISPATCH(NormalizeRow, norm, x, weight, bias, y, n);
}

void NormalizeRowBackward(Normalization norm, ConstRow x, const float* weight, ConstRow dy,
                          ConstRow bypass, Row dx, float* dweight, float* dbias, int64_t n) {
  BATON_DISPATCH(NormalizeRowBackward, norm, x, weight, dy, bypass, dx, dweight, dbias, n);
}

void AdamWRow(const AdamWStep& step, const float* gradient, float* parameter, float* average,
              float* square, int64_t n) {
  BATON_DISPATCH(AdamWRow, step, gradient, parameter, average, square, n);
}

}  // namespace baton::kernels::internal
#endif
