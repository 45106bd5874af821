#include "baton/loop/job/internal/reporter.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "baton/base/files.h"
#include "baton/base/units.h"

namespace baton::loop::internal {
namespace {

using Json = ::nlohmann::ordered_json;

std::string Describe(const JobOptions& options, int ranks) {
  const Json json = {
      {"format_version", 1},
      {"pipeline", options.pipeline},
      {"data_parallel", ranks / options.pipeline},
      {"schedule", options.schedule},
      {"chunks", options.chunks},
      {"partition", options.partition},
      {"recompute", options.recompute},
      {"memory_budget", options.memory_budget},
      {"shard_optimizer", options.shard_optimizer},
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
  ABSL_ASSIGN_OR_RETURN(auto lines, JsonLines::Open(folder / "metrics.jsonl", done));
  ABSL_ASSIGN_OR_RETURN(auto board, TensorBoard::Open(folder / "tensorboard", done + 1));
  Reporter reporter(std::move(lines), std::move(board));
  if (options.verbose) reporter.bar_ = std::make_unique<ProgressBar>(options.steps, done);
  reporter.unit_ = options.unit;
  reporter.last_step_ = options.steps;
  return reporter;
}

absl::Status Reporter::Add(const StepReport& report) {
  std::vector<std::pair<std::string, double>> values = {
      {"loss", report.loss}, {"grad_norm", report.grad_norm}, {"lr", report.lr}};
  for (const auto& [name, value] : values) board_.AddScalar(report.step, "train/" + name, value);
  values.insert(values.end(), {{"tokens", report.weight},
                               {"seconds", report.seconds},
                               {"time", absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch())}});
  if (report.input_tokens) values.emplace_back("input_tokens", *report.input_tokens);
  if (report.valid_loss) {
    values.emplace_back("valid_loss", *report.valid_loss);
    board_.AddScalar(report.step, "valid/loss", *report.valid_loss);
  }
  ABSL_RETURN_IF_ERROR(lines_.Write(report.step, values));
  ABSL_RETURN_IF_ERROR(board_.Flush());
  if (bar_ == nullptr) return absl::OkStatus();

  recent_weight_ =
      0.9 * recent_weight_ +
      (report.input_tokens ? static_cast<double>(*report.input_tokens) : report.weight);
  recent_seconds_ = 0.9 * recent_seconds_ + report.seconds;
  const auto speed = static_cast<int64_t>(recent_weight_ / recent_seconds_);
  bar_->Update(report.step,
               absl::StrFormat("loss %.3f  %s %s/s", report.loss, base::FormatCount(speed), unit_));
  if (report.valid_loss && report.step < last_step_) {
    bar_->Print(absl::StrFormat("step %d: validation loss %.3f", report.step, *report.valid_loss));
  }
  return absl::OkStatus();
}

}  // namespace baton::loop::internal
