#include "baton/examples/gpt/output.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/examples/gpt/config_json.h"
#include "baton/examples/gpt/json_file.h"
#include "baton/examples/gpt/pretrained.h"

namespace gpt {
namespace {

namespace fs = std::filesystem;

constexpr char kStepKey[] = "baton_step";

// What replacing the `model/` in `out` would destroy, unless the run in `out` wrote all of it.
std::optional<fs::path> FindForeign(const fs::path& out) {
  fs::path folder = out / "model";
  std::error_code absent;
  const fs::file_status status = fs::symlink_status(folder, absent);
  if (!fs::exists(status)) return std::nullopt;
  // A run's model that was copied into another folder is no longer a run's to replace.
  const bool run = fs::exists(out / "options.json", absent) && StepOfModelFolder(out);
  if (!run || !fs::is_directory(status)) return folder;
  if (const auto name = FindForeignEntry(folder)) return folder / *name;
  return std::nullopt;
}

bool HasCheckpoint(const fs::path& out) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(out / "checkpoints", absent),
                             [](const fs::directory_entry& entry) {
                               return entry.path().filename().string().starts_with("step-");
                             });
}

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
  if (out.empty()) return absl::OkStatus();
  if (fs::equivalent(folder, settings.job.init, absent)) {
    return baton::base::UsageError(absl::StrCat("the run would replace its own --init, ",
                                                folder.string(), ". Choose another --out"));
  }
  if (fs::equivalent(out, settings.data, absent)) {
    return baton::base::UsageError("the run would write among its --data. Choose another --out");
  }
  if (const std::optional<fs::path> foreign = FindForeign(out)) {
    return baton::base::UsageError(
        absl::StrCat("the run would replace ", foreign->string(),
                     ", which no run in this folder wrote. Move it, or choose another --out"));
  }
  if (StepOfModelFolder(out) && !HasCheckpoint(out)) {
    return baton::base::UsageError(
        absl::StrCat("there is no checkpoint to resume, so the run would start over and replace ",
                     folder.string(), ". To go on from it, name it as --init with another --out"));
  }
  return absl::OkStatus();
}

absl::Status WriteModelFolder(const Settings& settings, const Inputs& inputs,
                              const baton::loop::Job& job) {
  if (const std::optional<fs::path> foreign = FindForeign(job.folder())) {
    return absl::FailedPreconditionError(
        absl::StrCat("the model is not written, because that would replace ", foreign->string(),
                     ". Move it, and run again with --out=", job.folder().string()));
  }
  nlohmann::json config = ConfigToJson(settings.model, settings.init_config);
  config[kStepKey] = job.step();
  Files files = inputs.model_files;
  // A tokenizer that the user added stays.
  ABSL_ASSIGN_OR_RETURN(Files added, ReadTokenizerFiles(job.folder() / "model"));
  files.merge(added);
  files["config.json"] = config.dump(2) + "\n";
  return WritePretrained(job.checkpoint(), settings.model, files, job.folder() / "model");
}

}  // namespace gpt
