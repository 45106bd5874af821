#include "baton/kernels/internal/rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#if defined(__x86_64__)
#include <immintrin.h>
#define BATON_AVX2 __attribute__((target("avx2,fma")))
#else
#define BATON_AVX2
#endif
#define BATON_INLINE BATON_AVX2 __attribute__((always_inline)) inline
#define BATON_EACH(j) _Pragma("GCC unroll 4") for (int64_t j = 0; j < kGroup; ++j)

namespace baton::kernels::internal {
namespace {

constexpr int kLanes = 8;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Words = uint32_t __attribute__((vector_size(sizeof(Floats))));
using Integers = int32_t __attribute__((vector_size(sizeof(Floats))));
using Halves = uint16_t __attribute__((vector_size(sizeof(Floats) / 2)));
constexpr float kInfinity = std::numeric_limits<float>::infinity();

BATON_INLINE Floats All(float x) { return Floats{x, x, x, x, x, x, x, x}; }

BATON_INLINE Integers FirstLanes(int64_t count) {
  return Integers{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count);
}

// The vector at x[i], with `fill` in place of x[n] and beyond.
BATON_INLINE Floats Load(const float* x, int64_t i, int64_t n, float fill = 0) {
  Floats value = {};
  if (n - i >= kLanes) [[likely]] {
    std::memcpy(&value, x + i, sizeof(value));
    return value;
  }
#if defined(__x86_64__)
  value = _mm256_maskload_ps(x + i, reinterpret_cast<__m256i>(FirstLanes(n - i)));
#else
  std::memcpy(&value, x + i, std::max<int64_t>(0, n - i) * sizeof(float));
#endif
  return FirstLanes(n - i) ? value : All(fill);
}

BATON_INLINE Floats Load(const uint16_t* x, int64_t i, int64_t n) {
  Halves halves = {};
  if (n - i >= kLanes) [[likely]] {
    std::memcpy(&halves, x + i, sizeof(halves));
  } else {
    for (int lane = 0; lane < n - i; ++lane) halves[lane] = x[i + lane];
  }
#if defined(__x86_64__)
  const auto words =
      reinterpret_cast<Words>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(halves)));
#else
  const auto words = __builtin_convertvector(halves, Words);
#endif
  return reinterpret_cast<Floats>(words << 16);
}

// The bits of bf16, in the low half of each word.
BATON_INLINE Words Round(Floats x) {
  constexpr uint32_t kNan = 0x7fc0;
  const auto bits = reinterpret_cast<Words>(x);
  const Words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return x == x ? rounded : Words{} + kNan;  // NOLINT(misc-redundant-expression)
}

BATON_INLINE void Store(float* x, int64_t i, int64_t n, Floats value) {
  if (n - i >= kLanes) [[likely]] {
    std::memcpy(x + i, &value, sizeof(value));
    return;
  }
  // A masked store is slower than this on AMD's cores.
#pragma GCC unroll 7
  for (int lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < n - i) x[i + lane] = value[lane];
  }
}

BATON_INLINE float Sum(Floats x) {
  return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}

BATON_INLINE Floats Sqrt(Floats x) {
#if defined(__x86_64__)
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
#endif
}

// Long chains of dependent operations are run on several vectors in step, since the processor does
// not look far enough ahead to overlap them by itself.
constexpr int64_t kGroup = 4;
using Group = std::array<Floats, kGroup>;

BATON_INLINE Group LoadGroup(const uint16_t* x, int64_t i, int64_t n) {
  Group group;
  BATON_EACH(j) group[j] = Load(x, i + j * kLanes, n);
  return group;
}

BATON_INLINE Group LoadGroup(const float* x, int64_t i, int64_t n, float fill = 0) {
  Group group;
  if (n - i >= kGroup * kLanes) [[likely]] {
    BATON_EACH(j) group[j] = Load(x + i, j * kLanes, kGroup * kLanes);
  } else {
    BATON_EACH(j) group[j] = Load(x, i + j * kLanes, n, fill);
  }
  return group;
}

BATON_INLINE void StoreGroup(float* x, int64_t i, int64_t n, const Group& group) {
  if (n - i >= kGroup * kLanes) [[likely]] {
    BATON_EACH(j) Store(x + i, j * kLanes, kGroup * kLanes, group[j]);
  } else {
    BATON_EACH(j) if (i + j * kLanes < n) Store(x, i + j * kLanes, n, group[j]);
  }
}

BATON_INLINE float Sum(const Group& x) { return Sum((x[0] + x[1]) + (x[2] + x[3])); }

// Beyond this, exp(-x) is negligible beside 1. Zero in its place keeps subnormal numbers, which
// are slow, out of the products that follow.
constexpr float kNegligible = 60;

// For x up to 88. NaN stays NaN.
BATON_INLINE Group Exp(const Group& x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits: here, an exponent.
  constexpr float kRound = 12582912 + 127;
  Group power, rest, series;
  BATON_EACH(j) {
    const Floats rounded = x[j] * 1.44269504F + kRound;
    const Floats whole = rounded - kRound;
    rest[j] = x[j] - whole * 0.693359375F + whole * 2.12194440e-4F;  // log(2), in two parts.
    power[j] = reinterpret_cast<Floats>(reinterpret_cast<Words>(rounded) << 23);
    series[j] = All(1.0F / 5040);
  }
#pragma GCC unroll 7
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    BATON_EACH(j) series[j] = series[j] * rest[j] + term;
  }
  BATON_EACH(j) series[j] = x[j] < -kNegligible ? Floats{} : series[j] * power[j];
  return series;
}

// The sigmoid of -x.
BATON_INLINE Group FallingSigmoid(const Group& x) {
  Group gate = Exp(x);
  BATON_EACH(j) gate[j] = x[j] > kNegligible ? Floats{} : 1 / (1 + gate[j]);
  return gate;
}

BATON_INLINE Group Sigmoid(Group x) {
  BATON_EACH(j) x[j] = -x[j];
  return FallingSigmoid(x);
}

// GELU is x * sigmoid(kLinear * x + kCubic * x^3).
constexpr float kLinear = 1.59576912F;
constexpr float kCubic = kLinear * 0.044715F;

BATON_INLINE Group GeluGate(const Group& x) {
  Group exponent;
  BATON_EACH(j) exponent[j] = x[j] * (x[j] * x[j] * -kCubic - kLinear);
  return FallingSigmoid(exponent);
}

struct Moments {
  float mean, inverse_deviation;
};

BATON_INLINE float MeanOf(const float* x, int64_t n) {
  // Summing differences from one element keeps a large common offset from swamping the spread.
  Group sum = {};
  for (int64_t i = 0; i < n; i += kGroup * kLanes) {
    const Group values = LoadGroup(x, i, n, x[0]);
    BATON_EACH(j) sum[j] += values[j] - x[0];
  }
  return x[0] + Sum(sum) / static_cast<float>(n);
}

BATON_INLINE Moments MomentsOf(Normalization norm, const float* x, int64_t n) {
  const float mean = norm.centered ? MeanOf(x, n) : 0;
  Group squares = {};
  for (int64_t i = 0; i < n; i += kGroup * kLanes) {
    const Group values = LoadGroup(x, i, n, mean);
    BATON_EACH(j) squares[j] += (values[j] - mean) * (values[j] - mean);
  }
  return {mean, 1 / std::sqrt(Sum(squares) / static_cast<float>(n) + norm.epsilon)};
}

// The matrix comes from main memory, so each row is asked for some way ahead of its turn.
template <typename T>
BATON_INLINE void AddDots(const float* x, const T* matrix, int64_t stride, int64_t rows, float* y,
                          int64_t n) {
  constexpr int64_t kStep = kGroup * kLanes;
  constexpr int64_t kLine = 64 / sizeof(T);
  constexpr int64_t kAhead = 32 * kLine;
  for (int64_t row = 0; row < rows; ++row, matrix += stride) {
    Group sums = {};
    int64_t i = 0;
    for (; i + kStep <= n; i += kStep) {
      for (int64_t j = 0; j < kStep; j += kLine) __builtin_prefetch(matrix + i + j + kAhead);
      BATON_EACH(j) sums[j] += Load(x + i, j * kLanes, kStep) * Load(matrix + i, j * kLanes, kStep);
    }
    for (; i < n; i += kLanes) sums[0] += Load(x, i, n) * Load(matrix, i, n);
    y[row] += Sum(sums);
  }
}

template <typename T>
BATON_INLINE void Mix(const float* weights, const T* matrix, int64_t rows, float* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroup * kLanes) {
    Group sums = {};
    for (int64_t row = 0; row < rows; ++row) {
      const Group values = LoadGroup(matrix + row * n, i, n);
      BATON_EACH(j) sums[j] += values[j] * weights[row];
    }
    StoreGroup(y, i, n, sums);
  }
}

}  // namespace

bool CanRunRows() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

BATON_AVX2 void AddRow(const float* x, float* sum, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) Store(sum, i, n, Load(sum, i, n) + Load(x, i, n));
}

BATON_AVX2 void WidenRow(const uint16_t* x, float* y, int64_t n) {
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= n; i += kLanes) Store(y + i, 0, kLanes, Load(x + i, 0, kLanes));
  if (i < n) Store(y, i, n, Load(x, i, n));
}

BATON_AVX2 void RoundRow(const float* x, uint16_t* y, int64_t n) {
  int64_t i = 0;
#if defined(__x86_64__)
  for (; i + kLanes + kLanes <= n; i += kLanes + kLanes) {
    const auto low = reinterpret_cast<__m256i>(Round(Load(x + i, 0, kLanes)));
    const auto high = reinterpret_cast<__m256i>(Round(Load(x + i + kLanes, 0, kLanes)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(y + i),
                        _mm256_permute4x64_epi64(_mm256_packus_epi32(low, high), 0b11'01'10'00));
  }
#endif
  for (; i < n; ++i) y[i] = static_cast<uint16_t>(Round(All(x[i]))[0]);
}

BATON_AVX2 void AddDotProducts(const float* x, const float* matrix, int64_t stride, int64_t rows,
                               float* y, int64_t n) {
  AddDots(x, matrix, stride, rows, y, n);
}

BATON_AVX2 void AddDotProducts(const float* x, const uint16_t* matrix, int64_t stride, int64_t rows,
                               float* y, int64_t n) {
  AddDots(x, matrix, stride, rows, y, n);
}

BATON_AVX2 void MixRows(const float* weights, const float* matrix, int64_t rows, float* y,
                        int64_t n) {
  Mix(weights, matrix, rows, y, n);
}

BATON_AVX2 void MixRows(const float* weights, const uint16_t* matrix, int64_t rows, float* y,
                        int64_t n) {
  Mix(weights, matrix, rows, y, n);
}

BATON_AVX2 void GeluRow(const float* x, float* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroup * kLanes) {
    Group values = LoadGroup(x, i, n);
    const Group gate = GeluGate(values);
    BATON_EACH(j) values[j] *= gate[j];
    StoreGroup(y, i, n, values);
  }
}

BATON_AVX2 void GeluRowBackward(const float* x, const float* dy, float* dx, float* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroup * kLanes) {
    Group values = LoadGroup(x, i, n);
    const Group gate = GeluGate(values);
    Group result = LoadGroup(dy, i, n);
    BATON_EACH(j) {
      const Floats inner = values[j] * (values[j] * values[j] * (3 * kCubic) + kLinear);
      result[j] *= gate[j] * (inner * (1 - gate[j]) + 1);
      values[j] *= gate[j];
    }
    StoreGroup(dx, i, n, result);
    if (y != nullptr) StoreGroup(y, i, n, values);
  }
}

BATON_AVX2 void SwiGluRow(const float* x, float* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroup * kLanes) {
    Group values = LoadGroup(x, i, n);
    const Group gate = Sigmoid(values);
    const Group up = LoadGroup(x + n, i, n);
    BATON_EACH(j) values[j] = values[j] * gate[j] * up[j];
    StoreGroup(y, i, n, values);
  }
}

BATON_AVX2 void SwiGluRowBackward(const float* x, const float* dy, float* dx, float* y, int64_t n) {
  for (int64_t i = 0; i < n; i += kGroup * kLanes) {
    const Group values = LoadGroup(x, i, n);
    const Group gate = Sigmoid(values);
    const Group up = LoadGroup(x + n, i, n);
    const Group incoming = LoadGroup(dy, i, n);
    Group dvalues, dup, result;
    BATON_EACH(j) {
      const Floats silu = values[j] * gate[j];
      dvalues[j] = incoming[j] * up[j] * (silu * (1 - gate[j]) + gate[j]);
      dup[j] = incoming[j] * silu;
      result[j] = silu * up[j];
    }
    StoreGroup(dx, i, n, dvalues);
    StoreGroup(dx + n, i, n, dup);
    if (y != nullptr) StoreGroup(y, i, n, result);
  }
}

BATON_AVX2 void RotateRow(const float* x, const float* cos, const float* sin, float sign, float* y,
                          int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats first = Load(x, i, n);
    const Floats second = Load(x + n, i, n);
    const Floats c = Load(cos, i, n);
    const Floats s = Load(sin, i, n) * sign;
    Store(y, i, n, first * c - second * s);
    Store(y + n, i, n, second * c + first * s);
  }
}

BATON_AVX2 double SoftmaxRow(float* x, float scale, int64_t n) {
  Floats highest = All(-kInfinity);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats value = Load(x, i, n, -kInfinity);
    highest = value > highest ? value : highest;
  }
  float top = highest[0];
  for (int lane = 1; lane < kLanes; ++lane) top = highest[lane] > top ? highest[lane] : top;

  // Summed in blocks, since one float would lose the small terms of a large vocabulary.
  constexpr int64_t kBlock = 512;
  double total = 0;
  for (int64_t first = 0; first < n; first += kBlock) {
    Floats sum = {};
    for (int64_t i = first, end = std::min(n, first + kBlock); i < end; i += kGroup * kLanes) {
      Group values = LoadGroup(x, i, n, -kInfinity);
      BATON_EACH(j) values[j] = (values[j] - top) * scale;
      values = Exp(values);
      StoreGroup(x, i, n, values);
      BATON_EACH(j) sum += values[j];
    }
    total += Sum(sum);
  }
  const float inverse = 1 / static_cast<float>(total);
  for (int64_t i = 0; i < n; i += kLanes) Store(x, i, n, Load(x, i, n) * inverse);
  return static_cast<double>(top) * scale + std::log(static_cast<float>(total));
}

BATON_AVX2 void SoftmaxRowBackward(const float* y, float* gradient, float scale, int64_t n) {
  Floats products = {};
  for (int64_t i = 0; i < n; i += kLanes) products += Load(y, i, n) * Load(gradient, i, n);
  const float expected = Sum(products);
  for (int64_t i = 0; i < n; i += kLanes) {
    Store(gradient, i, n, Load(y, i, n) * scale * (Load(gradient, i, n) - expected));
  }
}

BATON_AVX2 void NormalizeRow(Normalization norm, const float* x, const float* weight,
                             const float* bias, float* y, int64_t n) {
  const auto [mean, inverse] = MomentsOf(norm, x, n);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats shift = bias == nullptr ? Floats{} : Load(bias, i, n);
    Store(y, i, n, (Load(x, i, n) - mean) * inverse * Load(weight, i, n) + shift);
  }
}

BATON_AVX2 void NormalizeRowBackward(Normalization norm, const float* x, const float* weight,
                                     const float* dy, float* dx, float* dweight, float* dbias,
                                     int64_t n) {
  const auto [mean, inverse] = MomentsOf(norm, x, n);
  Floats sum = {};
  Floats products = {};
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats normal = (Load(x, i, n, mean) - mean) * inverse;
    const Floats incoming = Load(dy, i, n);
    const Floats weighted = incoming * Load(weight, i, n);
    sum += weighted;
    products += weighted * normal;
    if (dweight != nullptr) Store(dweight, i, n, Load(dweight, i, n) + incoming * normal);
    if (dbias != nullptr) Store(dbias, i, n, Load(dbias, i, n) + incoming);
  }
  const float offset = norm.centered ? Sum(sum) / static_cast<float>(n) : 0;
  const float slope = Sum(products) / static_cast<float>(n);
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats normal = (Load(x, i, n) - mean) * inverse;
    Store(dx, i, n, (Load(dy, i, n) * Load(weight, i, n) - offset - normal * slope) * inverse);
  }
}

BATON_AVX2 void AdamWRow(const AdamWStep& step, const float* gradient, float* parameter,
                         float* average, float* square, int64_t n) {
  const auto factor = static_cast<float>(step.gradient_factor);
  const auto decay = static_cast<float>(1 - step.rate * step.weight_decay);
  const auto blend1 = static_cast<float>(1 - step.beta1);
  const auto blend2 = static_cast<float>(1 - step.beta2);
  const auto beta2 = static_cast<float>(step.beta2);
  const auto epsilon = static_cast<float>(step.epsilon);
  const auto rate = static_cast<float>(step.rate / (1 - std::pow(step.beta1, step.step)));
  const auto unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, step.step)));
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats g = Load(gradient, i, n) * factor;
    const Floats old = Load(average, i, n);
    const Floats m = old + (g - old) * blend1;
    const Floats v = Load(square, i, n) * beta2 + g * blend2 * g;
    Store(average, i, n, m);
    Store(square, i, n, v);
    Store(parameter, i, n, Load(parameter, i, n) * decay - m * rate / (Sqrt(v) * unbias + epsilon));
  }
}

}  // namespace baton::kernels::internal
