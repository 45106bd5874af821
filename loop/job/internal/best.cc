#include "baton/loop/job/internal/best.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "baton/base/command_line.h"

namespace baton::loop::internal {
namespace {

constexpr auto kLowerWords =
    std::to_array<std::string_view>({"cer", "err", "error", "loss", "mae", "mape", "mse", "nll",
                                     "perplexity", "ppl", "rmse", "wer"});
constexpr auto kHigherWords = std::to_array<std::string_view>(
    {"acc", "accuracy", "auc", "auroc", "bleu", "dice", "f1", "iou", "mcc", "miou", "pearson",
     "precision", "r2", "recall", "rouge", "spearman"});

std::string Describe(const std::string& metric, bool higher) {
  return absl::StrCat(higher ? "the highest " : "the lowest ", metric);
}

}  // namespace

absl::StatusOr<bool> HigherIsBetter(const std::string& metric, const std::string& mode,
                                    const std::string& option) {
  if (mode == "min" || mode == "max") return mode == "max";
  if (mode != "auto") {
    return base::UsageError(absl::StrCat(option, " must be auto, min or max, not '", mode, "'"));
  }
  const std::vector<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(metric), absl::ByAnyChar("_-/.@: "));
  const auto has = [&](const auto& known) {
    return std::ranges::find_first_of(words, known) != words.end();
  };
  // A "neg_loss" or an "error_reduction" would be taken the wrong way round.
  const bool reversed = has(
      std::to_array<std::string_view>({"neg", "negative", "minus", "drop", "gap", "reduction"}));
  if (!reversed && has(kLowerWords) != has(kHigherWords)) return has(kHigherWords);
  return base::UsageError(absl::StrCat("the name '", metric,
                                       "' does not tell whether lower or higher is better. Set ",
                                       option, " to min or max"));
}

absl::StatusOr<double> FindMetric(const Metrics& metrics, const std::string& metric) {
  if (metrics.contains(metric)) return metrics.at(metric);
  const auto name = [](std::string* out, const auto& entry) { out->append(entry.first); };
  return base::UsageError(absl::StrCat("there is no metric '", metric, "'. The metrics are ",
                                       absl::StrJoin(metrics, ", ", name)));
}

absl::Status Best::Follow(const JobOptions& options) {
  if (options.keep_best.empty()) return absl::OkStatus();
  if (step == 0) {
    if (metric != options.keep_best) *this = {.metric = options.keep_best};
    return absl::OkStatus();
  }
  if (metric == options.keep_best && options.keep_best_mode != (higher ? "min" : "max")) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("this run has kept the checkpoint with ", Describe(metric, higher),
                   ", which another keep_best would lose. Use the same one, or another folder"));
}

absl::Status Best::Judge(const JobOptions& options, const Metrics& metrics, int64_t at_step) {
  const absl::StatusOr<double> found = FindMetric(metrics, metric);
  if (step == 0 && misses == 0 && !found.ok()) {
    return base::UsageError(absl::StrCat("keep_best: ", found.status().message()));
  }
  if (step == 0) {
    ABSL_ASSIGN_OR_RETURN(higher, HigherIsBetter(metric, options.keep_best_mode, "keep_best_mode"));
  }
  const double now = found.value_or(NAN);
  if (std::isfinite(now) && (step == 0 || (higher ? now > value : now < value))) {
    step = at_step;
    value = now;
    misses = 0;
  } else {
    ++misses;
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
