#include "baton/loop/rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace baton::loop {

Rate ConstantRate(double peak, int64_t warmup) {
  return [=](int64_t step) {
    if (warmup <= 0 || step >= warmup) return peak;
    return peak * static_cast<double>(step) / static_cast<double>(warmup);
  };
}

Rate CosineRate(double peak, int64_t warmup, int64_t steps, double final_fraction) {
  return [=, warming = ConstantRate(peak, warmup)](int64_t step) {
    if (step <= warmup) return warming(step);
    if (step >= steps) return peak * final_fraction;
    const double progress =
        static_cast<double>(step - warmup) / static_cast<double>(steps - warmup);
    return peak * std::lerp(final_fraction, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
  };
}

Rate LinearRate(double peak, int64_t warmup, int64_t steps, double final_fraction) {
  return [=, rise = ConstantRate(peak, warmup)](int64_t step) {
    if (step <= warmup) return rise(step);
    if (step >= steps) return peak * final_fraction;
    const double part = static_cast<double>(step - warmup) / static_cast<double>(steps - warmup);
    return peak * std::lerp(1.0, final_fraction, part);
  };
}

Rate InverseSqrtRate(double peak, int64_t warmup) {
  return [=, top = std::max<int64_t>(warmup, 1), rise = ConstantRate(peak, warmup)](int64_t step) {
    if (step <= top) return rise(step);
    return peak * std::sqrt(static_cast<double>(top) / static_cast<double>(step));
  };
}

Rate StepRate(double initial, int64_t interval, double factor) {
  return [=](int64_t step) {
    const int64_t drops = interval > 0 && step > 0 ? (step - 1) / interval : 0;
    return initial * std::pow(factor, static_cast<double>(drops));
  };
}

}  // namespace baton::loop
