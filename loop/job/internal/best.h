// The best value that a metric has had over a run's validations, for `keep_best` and `patience`.
#ifndef BATON_LOOP_JOB_INTERNAL_BEST_H_
#define BATON_LOOP_JOB_INTERNAL_BEST_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "baton/loop/job/options.h"

namespace baton::loop::internal {

// Returns whether a higher value of `metric` is better. `mode` is "min", "max" or "auto". "auto"
// goes by the words of the metric's name, and is a usage error if they do not tell. `option` is the
// name by which an error message refers to `mode`.
absl::StatusOr<bool> HigherIsBetter(const std::string& metric, const std::string& mode,
                                    const std::string& option);

// Returns the value of `metric`, or a usage error that lists the names in `metrics`.
absl::StatusOr<double> FindMetric(const Metrics& metrics, const std::string& metric);

struct Best {
  // Adopts the options' `keep_best`. Fails if a best step was already chosen by another metric or
  // direction.
  absl::Status Follow(const JobOptions& options);

  // Counts the validation of `at_step`. A value that is missing or not finite is never the best. At
  // the first validation, an unknown metric or direction is a usage error.
  absl::Status Judge(const JobOptions& options, const Metrics& metrics, int64_t at_step);

  std::string metric;  // Empty in a run without `keep_best`.
  bool higher = false;
  int64_t step = 0;  // 0 while there is no best.
  double value = 0;
  int64_t misses = 0;  // The number of validations since the best one.
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_BEST_H_
