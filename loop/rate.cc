#include "baton/loop/rate.h"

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

}  // namespace baton::loop
