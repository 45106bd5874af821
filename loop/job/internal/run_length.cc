#include "baton/loop/job/internal/run_length.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "baton/base/command_line.h"
#include "baton/loop/progress.h"

namespace baton::loop::internal {
namespace {

// Under `keep_best`, a run that has no epochs and no `valid_every` validates this many times.
constexpr int64_t kValidations = 20;

bool IsAtEnd(const JobOptions& options, const Position& position) {
  return (options.samples > 0 ? position.samples : position.step) >= RunLength(options);
}

bool IsOutOfPatience(const JobOptions& options, const Position& position) {
  return options.patience > 0 && position.best.misses >= options.patience;
}

}  // namespace

absl::Status FitLengthToData(int64_t size, const Position& position, JobOptions& options) {
  if (options.epochs > 0) {
    if (size <= 0) return base::UsageError("epochs need training data with a size");
    const double samples = std::round(options.epochs * static_cast<double>(size));
    options.samples = static_cast<int64_t>(std::clamp(samples, 1.0, 0x1p62));
    options.epochs = 0;
  }
  ABSL_RETURN_IF_ERROR(loop::Validate(options));
  if (options.samples > 0) {
    // The batch size may have changed since the run began.
    const int64_t left = std::max<int64_t>(options.samples - position.samples, 0);
    options.steps = position.step + (left + options.batch - 1) / options.batch;
  }
  if (options.keep_best.empty()) return absl::OkStatus();
  if (options.valid_samples == 0) return base::UsageError("keep_best needs validation data");
  const int64_t all = options.samples > 0 ? options.samples : options.steps * options.batch;
  if (options.valid_every == 0 && (size <= 0 || size >= all)) {
    options.valid_every = std::max<int64_t>(options.steps / kValidations, 1);
  }
  return absl::OkStatus();
}

int64_t RunLength(const JobOptions& options) {
  return options.samples > 0 ? options.samples : options.steps;
}

bool IsFinished(const JobOptions& options, const Position& position) {
  return IsAtEnd(options, position) || IsOutOfPatience(options, position) ||
         position.stopped_within >= RunLength(options);
}

int64_t NextBatch(const JobOptions& options, const Position& position) {
  const int64_t left = options.samples - position.samples;
  return left > 0 ? std::min(left, options.batch) : options.batch;
}

void PrintConclusion(const JobOptions& options, const Position& position) {
  const Best& best = position.best;
  if (!IsAtEnd(options, position) && IsOutOfPatience(options, position)) {
    PrintLine(absl::StrFormat("Stopped early, after step %d: no better %s in %d validation%s.",
                              position.step, best.metric, best.misses, best.misses > 1 ? "s" : ""));
  } else if (!IsAtEnd(options, position) && IsFinished(options, position)) {
    PrintLine(absl::StrCat("Stopped early, after step ", position.step, ", as the program asked."));
  }
  if (options.keep_best.empty()) return;
  PrintLine(best.step > 0 ? absl::StrFormat("The best %s is %.4g, at step %d.", best.metric,
                                            best.value, best.step)
                          : absl::StrCat("Warning: no checkpoint has a finite ", best.metric,
                                         " on record, so the last step stands for the best."));
}

}  // namespace baton::loop::internal
