#include "baton/loop/job/internal/reporter.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "baton/base/files.h"
#include "baton/base/units.h"
#include "baton/loop/job/internal/metric_names.h"

namespace baton::loop::internal {
namespace {

using Json = ::nlohmann::ordered_json;

std::string Describe(const JobOptions& options, int ranks) {
  const Json json = {
      {"format_version", 1},
      {"pipeline", options.pipeline},
      {"data_parallel", ranks / options.pipeline / options.tensor_parallel},
      {"tensor_parallel", options.tensor_parallel},
      {"schedule", options.schedule},
      {"chunks", options.chunks},
      {"partition", options.partition},
      {"recompute", options.recompute},
      {"memory_budget", options.memory_budget},
      {"shard_optimizer", options.shard_optimizer},
      {"shard", options.shard},
      {"precision", options.precision},
      {"steps", options.steps},
      {"batch", options.batch},
      {"microbatch", options.microbatch},
      {"clip", options.clip},
      {"seed", options.seed},
      {"init", options.init.string()},
      {"valid_every", options.valid_every},
      {"save_every", options.save_every},
      {"save_interval", absl::FormatDuration(options.save_interval)},
      {"keep", options.keep},
      {"keep_best", options.keep_best},
      {"keep_best_mode", options.keep_best_mode},
      {"patience", options.patience},
      {"ema_decay", options.ema_decay},
      {"trace", options.trace},
      {"settings", options.settings},
      {"notes", options.notes},
  };
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

// The options and notes that differ between two texts of options.json, as "lr from 0.1 to 0.2".
std::vector<std::string> Changes(const std::string& earlier, const std::string& now) {
  std::vector<std::string> changes;
  const auto compare = [&](const Json& from, const Json& to) {
    for (const auto& [key, value] : to.items()) {
      if (value.is_object() || !from.contains(key) || from[key] == value) continue;
      if (from[key].is_structured()) continue;
      const auto show = [](const Json& it) {
        return it.is_string() ? absl::Utf8SafeCEscape(it.get<std::string>()) : it.dump();
      };
      changes.push_back(absl::StrCat(key, " from ", show(from[key]), " to ", show(value)));
    }
  };
  const Json from = Json::parse(earlier, nullptr, /*allow_exceptions=*/false);
  const Json to = Json::parse(now);
  compare(from, to);
  if (from.contains("notes")) compare(from["notes"], to["notes"]);
  return changes;
}

}  // namespace

absl::StatusOr<Reporter> Reporter::Open(const std::filesystem::path& folder, int64_t done,
                                        int ranks, const JobOptions& options) {
  const std::string described = Describe(options, ranks);
  if (done > 0 && options.verbose) {
    const auto changes = Changes(base::ReadFile(folder / "options.json").value_or(""), described);
    if (!changes.empty()) {
      std::cerr << absl::StrCat("This resume changes ", absl::StrJoin(changes, ", "), ".\n");
    }
  }
  ABSL_RETURN_IF_ERROR(base::WriteFile(folder / "options.json", described));
  ABSL_ASSIGN_OR_RETURN(auto files, MetricFiles::Open(folder, done));
  Reporter reporter(std::move(files));
  if (options.verbose) reporter.bar_ = std::make_unique<ProgressBar>(options.steps, done);
  reporter.unit_ = options.unit;
  reporter.last_step_ = options.steps;
  return reporter;
}

absl::Status Reporter::Add(int64_t step, const Metrics& metrics) {
  std::vector<std::pair<std::string, double>> line(metrics.begin(), metrics.end());
  std::ranges::stable_partition(line, [](const auto& entry) { return entry.first == "loss"; });
  for (const auto& [name, value] : line) {
    if (IsBookkeeping(name)) continue;
    const char* phase = name.starts_with(kValidPrefix) ? "valid/" : "train/";
    files_.Plot(step, absl::StrCat(phase, absl::StripPrefix(name, kValidPrefix)), value);
  }
  line.emplace_back("time", absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  ABSL_RETURN_IF_ERROR(files_.Write(step, line));
  if (bar_ != nullptr) Show(step, metrics);
  return absl::OkStatus();
}

void Reporter::Show(int64_t step, const Metrics& metrics) {
  std::string training;
  std::string validation;
  for (const auto& [name, value] : metrics) {
    if (IsLoggedByTheJob(name)) continue;
    AppendMetric(absl::StripPrefix(name, kValidPrefix), value,
                 name.starts_with(kValidPrefix) ? validation : training);
  }
  if (metrics.contains("loss")) {
    recent_weight_ = 0.9 * recent_weight_ +
                     metrics.at(metrics.contains("input_tokens") ? "input_tokens" : "tokens");
    recent_seconds_ = 0.9 * recent_seconds_ + metrics.at("seconds");
    const auto speed = static_cast<int64_t>(recent_weight_ / recent_seconds_);
    bar_->Update(step,
                 absl::StrFormat("loss %.3f  %s%s%s %s/s", metrics.at("loss"), training,
                                 training.empty() ? "" : "  ", base::FormatCount(speed), unit_));
  }
  // The last validation's loss alone is left for the program to print.
  if (metrics.contains("valid_loss") && (step < last_step_ || !validation.empty())) {
    validation = absl::StrFormat("loss %.3f%s%s", metrics.at("valid_loss"),
                                 validation.empty() ? "" : "  ", validation);
  }
  if (!validation.empty()) bar_->Print(absl::StrCat("step ", step, ": validation ", validation));
}

}  // namespace baton::loop::internal
