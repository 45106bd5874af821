#include "baton/loop/job/reduce_on_plateau.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "baton/loop/job/internal/best.h"
#include "baton/loop/job/job.h"

namespace baton::loop {

using serialization::Value;

absl::Status ReduceOnPlateau::OnStart(Job& /*job*/) {
  const PlateauOptions& o = options_;
  if (!(o.factor > 0 && o.factor < 1 && o.threshold >= 0 && o.min_lr >= 0) || o.patience < 0 ||
      o.cooldown < 0) {
    return absl::InvalidArgumentError(
        "factor must be between 0 and 1, and no other option may be negative");
  }
  ABSL_ASSIGN_OR_RETURN(higher_, internal::HigherIsBetter(o.metric, o.mode, "its mode"));
  return absl::OkStatus();
}

absl::Status ReduceOnPlateau::AfterValidation(Job& job, const Evaluation& /*evaluation*/) {
  const absl::StatusOr<double> found = internal::FindMetric(job.metrics(), options_.metric);
  if (!found.ok()) return best_ ? absl::OkStatus() : found.status();
  const double value = *found;
  const auto beats = [&](double best) {
    return (higher_ ? value - best : best - value) > options_.threshold * std::abs(best);
  };
  if (std::isfinite(value) && (!best_ || beats(*best_))) {
    best_ = value;
    misses_ = 0;
  } else {
    ++misses_;
  }
  if (cooling_ > 0) {
    --cooling_;
    misses_ = 0;
  }
  if (misses_ <= options_.patience) return absl::OkStatus();
  misses_ = 0;
  cooling_ = options_.cooldown;
  if (job.learning_rate() <= options_.min_lr) return absl::OkStatus();
  const double factor = std::max(options_.factor, options_.min_lr / job.learning_rate());
  return job.SetLearningRateScale(job.learning_rate_scale() * factor);
}

absl::StatusOr<Value> ReduceOnPlateau::SaveState() const {
  return Value::Dict({{"metric", options_.metric},
                      {"best", best_ ? Value(*best_) : Value()},
                      {"misses", misses_},
                      {"cooling", cooling_}});
}

absl::Status ReduceOnPlateau::LoadState(const Value& state) {
  for (const char* key : {"metric", "best", "misses", "cooling"}) {
    if (state.Find(key) == nullptr) return absl::DataLossError("it is not a ReduceOnPlateau's");
  }
  // The history of another metric says nothing about this one.
  if (*state.Find("metric") != Value(options_.metric)) return absl::OkStatus();
  const Value& best = *state.Find("best");
  best_ = best.is_none() ? std::nullopt : std::optional(best.as_float());
  misses_ = state.Find("misses")->as_int();
  cooling_ = state.Find("cooling")->as_int();
  return absl::OkStatus();
}

}  // namespace baton::loop
