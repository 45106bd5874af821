// The names of a job's metrics, and which of them are the job's own.
#ifndef BATON_LOOP_JOB_INTERNAL_METRIC_NAMES_H_
#define BATON_LOOP_JOB_INTERNAL_METRIC_NAMES_H_

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "baton/loop/job/options.h"

namespace baton::loop::internal {

inline constexpr std::string_view kValidPrefix = "valid_";

// Whether the metric describes how a step went, rather than how well the model does. Only
// metrics.jsonl has such metrics.
inline bool IsBookkeeping(std::string_view name) {
  constexpr std::array kNames = {"step", "tokens", "input_tokens", "seconds", "time"};
  return std::ranges::count(kNames, name) > 0;
}

inline bool IsLoggedByTheJob(std::string_view name) {
  constexpr std::array kNames = {"loss", "valid_loss", "grad_norm", "lr", "epoch"};
  return IsBookkeeping(name) || std::ranges::count(kNames, name) > 0;
}

// Checks the names of the metrics that a loss or `compute_metrics` returned.
inline absl::Status CheckMetricNames(const Metrics& metrics) {
  for (const auto& [name, value] : metrics) {
    if (name.starts_with(kValidPrefix)) {
      return absl::InvalidArgumentError(
          absl::StrCat("name the metric '", name, "' without 'valid_', which validation adds"));
    }
    if (name.empty() || IsLoggedByTheJob(name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("a metric cannot be named '", name, "': the job logs that itself"));
    }
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_METRIC_NAMES_H_
