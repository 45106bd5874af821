// Learning rate schedules as functions of the step, so a resumed run has no scheduler to restore.
//
//   const Rate rate = CosineRate(/*peak=*/3e-4, /*warmup=*/100, /*steps=*/1000);
//   group.options().set_lr(rate(step));
#ifndef BATON_LOOP_RATE_H_
#define BATON_LOOP_RATE_H_

#include <cstdint>
#include <functional>

namespace baton::loop {

// Returns the learning rate for `step`. Steps are counted from 1.
using Rate = std::function<double(int64_t step)>;

// A linear warm-up, `peak * step / warmup` through step `warmup`, and then a constant `peak`.
Rate ConstantRate(double peak, int64_t warmup = 0);

// A linear warm-up, then half a cosine wave from `peak` at step `warmup` down to `final_fraction *
// peak` at step `steps`, where it stays.
Rate CosineRate(double peak, int64_t warmup, int64_t steps, double final_fraction = 0.1);

// A linear warm-up, then a straight line from `peak` at step `warmup` down to `final_fraction *
// peak` at step `steps`, where it stays.
Rate LinearRate(double peak, int64_t warmup, int64_t steps, double final_fraction = 0);

// A linear warm-up, then `peak * sqrt(warmup / step)`. A `warmup` of 0 counts as 1.
Rate InverseSqrtRate(double peak, int64_t warmup);

// Starts at `initial`, and is multiplied by `factor` after every `interval` steps. With an
// `interval` of 0 or less, the learning rate is constant.
Rate StepRate(double initial, int64_t interval, double factor = 0.1);

}  // namespace baton::loop

#endif  // BATON_LOOP_RATE_H_
