#include "baton/examples/gpt/output.h"

#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/examples/gpt/config_json.h"
#include "baton/examples/gpt/json_file.h"
#include "baton/examples/gpt/pretrained.h"

namespace gpt {
namespace {

namespace fs = std::filesystem;

constexpr char kStepKey[] = "baton_step";

}  // namespace

std::optional<int64_t> StepOfModelFolder(const fs::path& out) {
  const auto config = ReadJsonObject(out / "model/config.json");
  if (!config.ok() || !Field(*config, kStepKey).is_number_integer()) return std::nullopt;
  return Field(*config, kStepKey).get<int64_t>();
}

absl::Status CheckModelFolder(const Settings& settings) {
  const fs::path& out = settings.job.out;
  const fs::path folder = out / "model";
  std::error_code absent;
  if (out.empty() || !fs::exists(folder, absent)) return absl::OkStatus();
  if (fs::equivalent(folder, settings.job.init, absent)) {
    return baton::base::UsageError(absl::StrCat("the run would replace its own --init, ",
                                                folder.string(), ". Choose another --out"));
  }
  // Beside checkpoints, it is the run's own even if it is damaged.
  if (StepOfModelFolder(out) || fs::exists(out / "checkpoints", absent)) return absl::OkStatus();
  return baton::base::UsageError(absl::StrCat("the run would replace ", folder.string(),
                                              ", which no run wrote. Choose another --out"));
}

absl::Status WriteModelFolder(const Settings& settings, const Inputs& inputs,
                              const baton::loop::Job& job) {
  nlohmann::json config = ConfigToJson(settings.model, settings.init_config);
  config[kStepKey] = job.step();
  Files files = inputs.model_files;
  files["config.json"] = config.dump(2) + "\n";
  return WritePretrained(job.checkpoint(), settings.model, files, job.folder() / "model");
}

}  // namespace gpt
