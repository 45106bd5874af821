// Learning rates as functions of the step, so that a resumed run has no scheduler to restore.
//
//   const Rate rate = CosineRate(/*peak=*/3e-4, /*warmup=*/100, /*steps=*/1000);
//   group.options().set_lr(rate(step));
#ifndef BATON_LOOP_RATE_H_
#define BATON_LOOP_RATE_H_

#include <cstdint>
#include <functional>

namespace baton::loop {

// Steps are counted from 1.
using Rate = std::function<double(int64_t step)>;

// `peak * step / warmup` through step `warmup`, and `peak` after it.
Rate ConstantRate(double peak, int64_t warmup = 0);

// The same warm-up, then half a cosine wave from `peak` at step `warmup` down to
// `final_fraction * peak` at step `steps`, where it stays.
Rate CosineRate(double peak, int64_t warmup, int64_t steps, double final_fraction = 0.1);

// As `CosineRate`, but down a straight line.
Rate LinearRate(double peak, int64_t warmup, int64_t steps, double final_fraction = 0);

// The same warm-up, then `peak * sqrt(warmup / step)`. No warm-up counts as one step.
Rate InverseSqrtRate(double peak, int64_t warmup);

// `initial`, multiplied by `factor` after every `interval` steps; never for one of 0 or less.
Rate StepRate(double initial, int64_t interval, double factor = 0.1);

}  // namespace baton::loop

#endif  // BATON_LOOP_RATE_H_
