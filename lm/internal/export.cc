#include "baton/lm/internal/export.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/lm/internal/generation_config.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/tokenizer_files.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;
using ::nlohmann::json;
using serialization::Value;

constexpr char kStepKey[] = "baton_step";
constexpr char kAveragedKey[] = "baton_averaged";
constexpr char kModelWeights[] = "model.safetensors";

// Whether `entry`, at any depth in `folder`, is a file or a folder that an export makes.
bool IsExportedEntry(const fs::path& folder, const fs::directory_entry& entry) {
  const std::string name = entry.path().lexically_relative(folder);
  const bool of_adapter = folder.stem().string().ends_with("adapter");
  std::error_code ignored;
  const fs::file_status status = entry.symlink_status(ignored);
  if (fs::is_directory(status)) {
    return !of_adapter && std::ranges::any_of(kTokenizerFiles, [&](std::string_view file) {
      return file.starts_with(name + "/");
    });
  }
  const bool unfinished =
      entry.path().filename().string().starts_with(".baton-") && name.ends_with(".tmp");
  const auto among = [&](const auto& names) { return std::ranges::count(names, name) > 0; };
  const bool known = of_adapter
                         ? among(std::array{+kAdapterConfig, +kAdapterWeights})
                         : among(std::array{"config.json", +kModelWeights, +kGenerationConfig});
  return fs::is_regular_file(status) &&
         (known || unfinished || (!of_adapter && among(kTokenizerFiles)));
}

// Removes the files that an export writes, and then `folder` itself unless it holds anything else.
void RemoveExportedFiles(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(fs::symlink_status(folder, ignored))) return;
  const std::vector<fs::directory_entry> entries(fs::recursive_directory_iterator(folder, ignored),
                                                 {});
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (IsExportedEntry(folder, *entry)) fs::remove(*entry, ignored);
  }
  fs::remove(folder, ignored);
}

// The config of the `model/` in `out` if a run wrote it, and otherwise null.
json ExportedConfig(const fs::path& out) {
  const auto config = ReadJsonObject(out / "model/config.json");
  return config.ok() && Field(*config, kStepKey).is_number_integer() ? *config : json();
}

// What replacing `folder` would destroy, unless it is `ours` and holds only what a run writes.
std::optional<fs::path> FindForeignIn(const fs::path& folder, bool ours) {
  std::error_code absent;
  const fs::file_status status = fs::symlink_status(folder, absent);
  if (!fs::exists(status)) return std::nullopt;
  if (!ours || !fs::is_directory(status)) return folder;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!IsExportedEntry(folder, entry)) return entry.path();
  }
  return std::nullopt;
}

std::optional<fs::path> FindForeign(const fs::path& out, const Start& start) {
  // A run's model that was copied into another folder is no longer a run's to replace.
  std::error_code absent;
  const bool resumes = HasCheckpoint(out);
  const bool run = resumes || fs::exists(out / "options.json", absent);
  // A folder whose config is missing or is no JSON was damaged, and is nobody's model.
  const bool damaged = resumes && !ReadJsonObject(out / "model/config.json").ok();
  auto foreign = FindForeignIn(out / "model", damaged || (run && !ExportedConfig(out).is_null()));
  if (foreign || !start.adapter) return foreign;
  return FindForeignIn(out / "adapter", resumes);
}

absl::Status ReplaceFolder(const fs::path& folder, const char* weights_name, const Value& weights,
                           const Files& files) {
  const auto hidden = [&](const char* suffix) {
    return folder.parent_path() / ("." + folder.filename().string() + suffix);
  };
  const fs::path partial = hidden(".partial");
  const fs::path earlier = hidden(".old");
  const auto tidy = [&] {
    RemoveExportedFiles(partial);
    RemoveExportedFiles(earlier);
  };
  tidy();  // Removes what a killed export left.
  const absl::Cleanup tidy_afterwards = tidy;
  ABSL_RETURN_IF_ERROR(serialization::Save(weights, partial / weights_name));
  for (const auto& [name, contents] : files) {
    ABSL_RETURN_IF_ERROR(base::CreateFolders((partial / name).parent_path()));
    ABSL_RETURN_IF_ERROR(base::WriteFile(partial / name, contents));
  }
  // A kill between the renames leaves no folder, which the next run writes from the checkpoint.
  if (fs::exists(folder)) {
    ABSL_RETURN_IF_ERROR(base::RenameDurably(folder, earlier));
  }
  return base::RenameDurably(partial, folder);
}

std::string Dump(const json& object) {
  return object.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

// Returns the config to export. It keeps the input config's own spelling of keys, so that an older
// `transformers` reads it as it read the input.
json ConfigToExport(json config, at::ScalarType dtype, int64_t step, bool averaged) {
  config.erase("_name_or_path");
  config.erase("auto_map");  // It names code that is not copied.
  config["dtype"] = serialization::DtypeName(dtype);
  if (config.contains("torch_dtype")) config["torch_dtype"] = config["dtype"];
  config[kStepKey] = step;
  config.erase(kAveragedKey);
  if (averaged) config[kAveragedKey] = true;
  return config;
}

}  // namespace

bool HasCheckpoint(const fs::path& out) {
  if (out.empty()) return false;
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(out / "checkpoints", absent),
                             [](const fs::directory_entry& entry) {
                               return entry.path().filename().string().starts_with("step-");
                             });
}

absl::Status CheckExportFolders(const fs::path& out, const TrainerFlags& flags,
                                const Start& start) {
  if (out.empty()) return absl::OkStatus();
  const fs::path model = out / "model";
  std::error_code absent;
  if (fs::equivalent(model, start.folder, absent)) {
    return base::UsageError(absl::StrCat("the run would replace its own --init, ", model.string(),
                                         ". Choose another --out"));
  }
  if (fs::equivalent(out / "adapter", start.adapter_folder, absent)) {
    return base::UsageError(
        "the run would replace its own --adapter. To resume, repeat the run's own command; to "
        "start from its adapter, choose another --out");
  }
  if (fs::equivalent(out, flags.data, absent) || fs::equivalent(out, flags.valid_data, absent)) {
    return base::UsageError("the run would write among its --data. Choose another --out");
  }
  if (!ExportedConfig(out).is_null() && fs::exists(out / "options.json", absent) &&
      !HasCheckpoint(out)) {
    return base::UsageError(
        absl::StrCat("there is no checkpoint to resume, so the run would start over and replace ",
                     model.string(), ". To go on from it, name it as --init with another --out"));
  }
  if (const std::optional<fs::path> foreign = FindForeign(out, start)) {
    return base::UsageError(
        absl::StrCat("the run would replace ", foreign->string(),
                     ", which no run in this folder wrote. Move it, or choose another --out"));
  }
  return absl::OkStatus();
}

bool IsExported(const loop::Job& job, const TrainerFlags& flags, const Start& start) {
  const fs::path model = job.folder() / "model";
  const fs::path adapter = job.folder() / "adapter";
  const auto is_there = [&](const auto& file) {
    std::error_code absent;
    return fs::exists(model / file.first, absent);
  };
  const json config = ExportedConfig(job.folder());
  return Field(config, kStepKey) == job.exported_step() &&
         config.contains(kAveragedKey) == (job.options().ema_decay > 0) &&
         Field(config, "dtype") == serialization::DtypeName(flags.export_dtype) &&
         serialization::Open(model / kModelWeights).ok() &&
         std::ranges::all_of(start.files, is_there) &&
         (!start.adapter || (ReadJsonObject(adapter / kAdapterConfig).ok() &&
                             serialization::Open(adapter / kAdapterWeights).ok()));
}

absl::Status Export(const loop::Job& job, const TrainerFlags& flags, const Start& start) {
  const fs::path& out = job.folder();
  if (const std::optional<fs::path> foreign = FindForeign(out, start)) {
    return absl::FailedPreconditionError(
        absl::StrCat("the model is not written, because that would replace ", foreign->string(),
                     ". Move it, and run again with --out=", out.string()));
  }
  ABSL_ASSIGN_OR_RETURN(const Value trained, job.OpenWeights());

  json config = ConfigToExport(start.model.config, flags.export_dtype, job.exported_step(),
                               job.options().ema_decay > 0);
  Value weights = trained;
  // The adapter goes first, so that the step in the model's config vouches for both.
  if (start.adapter) {
    ABSL_ASSIGN_OR_RETURN(const Value adapter, start.adapter->ForFile(trained));
    ABSL_RETURN_IF_ERROR(ReplaceFolder(out / "adapter", kAdapterWeights, adapter,
                                       {{kAdapterConfig, Dump(start.adapter->config)}}));
    ABSL_ASSIGN_OR_RETURN(config[kMergedAdapterKey], Checksum(adapter));
    ABSL_ASSIGN_OR_RETURN(weights, start.adapter->Merged(start.pretrained->by_name, trained));
  }
  ABSL_ASSIGN_OR_RETURN(weights, WeightsForFile(weights, start.model, flags.export_dtype));
  // What the user has added or edited stays.
  ABSL_ASSIGN_OR_RETURN(Files files, ReadTokenizerFiles(out / "model"));
  if (const fs::path earlier = out / "model" / kGenerationConfig; ReadJsonObject(earlier).ok()) {
    ABSL_ASSIGN_OR_RETURN(files[kGenerationConfig], base::ReadFile(earlier));
  }
  files.insert(start.files.begin(), start.files.end());
  files["config.json"] = Dump(config);
  return ReplaceFolder(out / "model", kModelWeights, weights, files);
}

}  // namespace baton::lm::internal
