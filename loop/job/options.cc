#include "baton/loop/job/options.h"

#include <tuple>

#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/loop/job/internal/request.h"

namespace baton::loop {

absl::Status Validate(const JobOptions& options) {
  constexpr int64_t kMost = int64_t{1} << 31;
  using Bound = std::tuple<const char*, int64_t, int64_t>;
  for (const auto& [name, value, least] : std::initializer_list<Bound>{
           {"pipeline", options.pipeline, 1},
           {"tensor_parallel", options.tensor_parallel, 1},
           {"chunks", options.chunks, 0},
           {"steps", options.steps, 1},
           {"batch", options.batch, 1},
           {"microbatch", options.microbatch, 1},
           {"valid_samples", options.valid_samples, 0},
           {"valid_every", options.valid_every, 0},
           {"save_every", options.save_every, 0},
           {"keep", options.keep, 1},
           {"patience", options.patience, 0},
       }) {
    if (value < least || value >= kMost) {
      return base::UsageError(
          absl::StrCat(name, " is ", value, ", but must be from ", least, " to ", kMost - 1));
    }
  }
  if (!(options.clip >= 0) || options.memory_budget < 0) {
    return base::UsageError("clip and memory_budget must be numbers, and not negative");
  }
  if (const auto& choose = options.auto_layout;
      choose && (choose->memory_cap < 0 || choose->data_parallel < 0)) {
    return base::UsageError("auto_layout's memory_cap and data_parallel must not be negative");
  }
  if (options.samples < 0 || options.samples / options.batch >= kMost) {
    return base::UsageError(absl::StrCat("samples is ", options.samples,
                                         ", but must make from 0 to ", kMost - 1, " steps"));
  }
  if (!(options.epochs >= 0) || (options.epochs > 0 && options.samples > 0)) {
    return base::UsageError("epochs must be a number, not negative, and not given with samples");
  }
  if (options.patience > 0 && options.keep_best.empty()) {
    return base::UsageError("patience needs a metric in keep_best, such as valid_loss");
  }
  if (const auto& mode = options.keep_best_mode; mode != "auto" && mode != "min" && mode != "max") {
    return base::UsageError("keep_best_mode must be auto, min or max");
  }
  if (!(options.ema_decay >= 0 && options.ema_decay < 1)) {
    return base::UsageError("ema_decay must be at least 0 and below 1");
  }
  if (options.save_interval <= absl::ZeroDuration()) {
    return base::UsageError("save_interval must be above 0");
  }
  if (options.valid_samples > 0 && !options.valid_batches) {
    return base::UsageError("there are valid_samples, but no validation data");
  }
  for (const auto& [name, object] : options.state) {
    if (object == nullptr) return base::UsageError(absl::StrCat("the state '", name, "' is null"));
  }
  return internal::Request::Parse(options).status();
}

}  // namespace baton::loop
