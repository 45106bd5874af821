#include "baton/lm/internal/run.h"

#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/lm/data/cache.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/internal/defaults.h"
#include "baton/lm/internal/export.h"
#include "baton/lm/internal/fit.h"
#include "baton/lm/internal/generation_config.h"
#include "baton/lm/internal/gpus.h"
#include "baton/lm/internal/preflight.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

// A folder of data often holds its own validation file.
absl::Status CheckValidationIsHeldOut(const TrainerFlags& flags) {
  std::error_code absent;
  if (!fs::is_directory(flags.data, absent) ||
      fs::equivalent(flags.data, flags.valid_data, absent)) {
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const Sources training, FindSources(flags.data));
  ABSL_ASSIGN_OR_RETURN(const Sources validation, FindSources(flags.valid_data));
  std::set<fs::path> trained;
  for (const fs::path& file : training.files) trained.insert(fs::canonical(file));
  for (const fs::path& file : validation.files) {
    if (!trained.contains(fs::canonical(file))) continue;
    return base::UsageError(absl::StrCat(file.string(), " of --valid_data is among the files of ",
                                         "--data, and would be trained on. Move it out"));
  }
  return absl::OkStatus();
}

absl::Status OpenData(Run& run) {
  const TrainerFlags& flags = run.flags;
  const bool pretrained = !flags.init.empty();
  const auto open = [&](const fs::path& path, bool keep_remainder) -> absl::StatusOr<Dataset> {
    const auto& tokenizer = run.start.tokenizer;
    ABSL_ASSIGN_OR_RETURN(Dataset data,
                          Dataset::Open(path, pretrained && tokenizer ? &*tokenizer : nullptr,
                                        {run.context, flags.pack && run.start.model.known_attention,
                                         flags.valid_fraction, keep_remainder}));
    ABSL_RETURN_IF_ERROR(
        CheckDataFits(data, path, run.start.model.architecture.vocabulary, pretrained));
    return data;
  };
  ABSL_ASSIGN_OR_RETURN(run.data, open(flags.data, /*keep_remainder=*/false));
  if (!run.data.records && (flags.data.extension() == ".csv" || flags.data.extension() == ".tsv")) {
    run.data.summary += "This table is read as plain text. For records, write it as JSON Lines.\n";
  }
  if (const auto end = run.data.chats ? EndOfTurn(*run.start.tokenizer) : std::nullopt) {
    std::string& generation = run.start.files[kGenerationConfig];
    generation = WithEndToken(generation, run.start.model.config, *end);
  }
  if (flags.valid_data.empty()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckValidationIsHeldOut(flags));
  ABSL_ASSIGN_OR_RETURN(const Dataset validation, open(flags.valid_data, /*keep_remainder=*/true));
  run.data.validation = validation.training;
  run.data.summary += "Validation. " + validation.summary;
  return absl::OkStatus();
}

// A checksum of every weight, which is computed once for each version of the folder's files.
absl::StatusOr<std::string> BaseChecksum(const Pretrained& base) {
  std::string key = absl::StrCat("weights checksum, version 1\n");
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(base.folder), {})) {
    struct stat info = {};
    if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) continue;
    absl::StrAppend(&key, fs::absolute(path).string(), " ", info.st_ino, " ", info.st_size, " ",
                    info.st_ctim.tv_sec, " ", info.st_ctim.tv_nsec, "\n");
  }
  ABSL_ASSIGN_OR_RETURN(const fs::path saved,
                        CachedIfPossible(key, [&](const fs::path& to) -> absl::Status {
                          ABSL_ASSIGN_OR_RETURN(const std::string checksum, Checksum(base.by_name));
                          return base::WriteFile(to, checksum);
                        }));
  return base::ReadFile(saved);
}

// Records the settings that must be unchanged for a run to resume. A saved run that lacks a setting
// cannot resume, so each is set only for the kind of run that has always had it, or is listed in
// `newer_settings`.
absl::Status FillSettings(Run& run) {
  const Start& start = run.start;
  auto& settings = run.job.job.settings;
  settings = start.model.architecture.settings;
  run.job.job.newer_settings = {"embd_pdrop", "attn_pdrop", "layer_norm_epsilon"};
  settings["context"] = absl::StrCat(run.context);
  settings["init"] = start.pretrained ? start.pretrained->fingerprint : "none";
  settings["data"] = run.data.fingerprint;
  settings["valid_fraction"] = absl::StrCat(run.flags.valid_fraction);
  settings["shuffle"] = run.flags.shuffle ? "true" : "false";
  if (run.data.records) settings["pack"] = run.flags.pack ? "true" : "false";
  if (!start.adapter) return absl::OkStatus();
  settings["lora"] = start.adapter->Describe();
  ABSL_ASSIGN_OR_RETURN(const std::string base, BaseChecksum(*start.pretrained));
  settings["the base model of --init"] = "weights with checksum " + base;
  if (!start.adapter->stored.is_none()) {
    ABSL_ASSIGN_OR_RETURN(const std::string adapter, Checksum(start.adapter->stored));
    settings["adapter"] = "weights with checksum " + adapter;
  }
  return absl::OkStatus();
}

// Returns a batch of `samples` copies of the longest row, since a microbatch is padded to its
// longest. With `score_all` the loss covers every token, which takes the most memory, though it
// overstates the head's time on chats.
loop::Batch LargestBatch(const Dataset& data, int64_t valid_samples, int64_t context,
                         bool score_all, int64_t samples) {
  loop::Batch batch;
  int64_t longest = 0;
  for (const auto& [rows, count] : {std::pair(data.training, data.training->size()),
                                    std::pair(data.validation, valid_samples)}) {
    for (int64_t row = 0; row < count && longest < context; ++row) {
      const int64_t length = rows->CountInputTokens({}, row, row + 1);
      if (length <= longest) continue;
      longest = length;
      batch = rows->Batches({})(1, row, row + 1);
    }
  }
  for (auto& [name, row] : batch) row = row.repeat({samples, 1});
  if (score_all) batch.at("target").clamp_min_(0);
  return batch;
}

void ConnectData(Run& run) {
  loop::JobOptions& job = run.job.job;
  RowOrder order;
  if (run.flags.shuffle) order.shuffle_seed = job.seed;
  run.batches = run.data.training->Batches(order);
  job.count_input_tokens = [rows = run.data.training, order](int64_t begin, int64_t end) {
    return rows->CountInputTokens(order, begin, end);
  };
  const int64_t most = run.flags.valid_sequences.value_or(!run.flags.valid_data.empty() ? 1 << 20
                                                          : run.flags.init.empty()      ? 512
                                                                                        : 32);
  job.valid_samples = std::min(run.data.validation->size(), most);
  if (job.auto_layout) {
    job.auto_layout->largest_batch =
        std::bind_front(LargestBatch, run.data, job.valid_samples, run.context,
                        /*score_all=*/job.auto_layout->memory_cap > 0);
  }
  if (job.valid_samples > 0) {
    job.valid_batches = run.data.validation->Batches({});
  } else {
    job.valid_every = 0;
  }
}

void ConnectModel(Run& run) {
  loop::JobOptions& job = run.job.job;
  run.layers = run.start.model.architecture.layers;
  if (run.start.pretrained) {
    job.init = run.start.folder;
    job.init_keys = run.start.pretrained->keys;
    job.strict_init = true;
  }
  if (!run.start.adapter) return;
  // Under autocast a frozen matrix is only ever read in bf16.
  run.layers = Frozen(run.layers, job.precision == "bf16" ? at::kBFloat16 : at::kFloat);
  run.start.adapter->AddTo(run.layers);
  job.save_frozen = false;
  job.after_init = [adapter = *run.start.adapter](const module::NamedTensors& state) {
    return adapter.Load(state);
  };
}

}  // namespace

absl::StatusOr<loop::JobFlags> ReadEarlyJobFlags(const TrainerFlags& flags,
                                                 const TrainerProgram& program) {
  ABSL_ASSIGN_OR_RETURN(auto early, loop::ReadJobFlags(JobDefaults(flags, program, nullptr)));
  if (early.job.valid_every > 0 && flags.valid_fraction == 0 && flags.valid_data.empty()) {
    return base::UsageError("--valid_every needs a --valid_fraction above 0, or --valid_data");
  }
  if (!IsLaunched() && early.world.device == c10::kCUDA && CountGpus(early) == 0) {
    return dist::internal::NoGpuError();
  }
  return early;
}

absl::StatusOr<Run> PrepareRun(const TrainerFlags& flags, const TrainerProgram& program,
                               const dist::World* launched) {
  Run run;
  run.flags = flags;
  ABSL_ASSIGN_OR_RETURN(run.job, ReadEarlyJobFlags(flags, program));
  ABSL_ASSIGN_OR_RETURN(run.start, OpenStart(flags, program, HasCheckpoint(run.job.job.out)));
  run.context =
      flags.context ? *flags.context : DefaultContext(flags, run.start.model.architecture);
  ABSL_RETURN_IF_ERROR(CheckStages(run.start.model, run.job.job));
  ABSL_RETURN_IF_ERROR(CheckExportFolders(run.job.job.out, flags, run.start));
  const int ranks = launched != nullptr ? launched->size() : CountProcesses(run.job, program);
  // A process that only starts the ranks leaves the GPUs alone. Each rank chooses again.
  std::optional<Gpu> gpu;
  if (launched != nullptr ? !launched->device().is_cpu() : ranks == 1 && CountGpus(run.job) > 0) {
    gpu = DescribeGpu(launched != nullptr ? launched->device() : FirstGpu());
    // Ranks that outnumber the GPUs share them.
    if (launched != nullptr) gpu->bytes /= dist::internal::RanksOnEachGpu(launched->local_size());
  }
  if (run.job.job.tensor_parallel > 1 || (run.job.job.auto_layout && ranks > 1)) {
    const bool on_cpu = launched != nullptr ? !gpu : CountGpus(run.job) == 0;
    ABSL_RETURN_IF_ERROR(AllowTensorParallelism(run.start.model, on_cpu));
    ABSL_RETURN_IF_ERROR(CheckTensorRanks(run.start.model, run.job.job));
  }
  const std::string precision =
      program.choose_fastest ? ChoosePrecision(run.start, run.job, gpu) : "fp32";
  const auto read_job_flags = [&](loop::JobFlagDefaults defaults) {
    defaults.precision = precision;
    defaults.any_microbatch = !HasDropout(run.start);
    return loop::ReadJobFlags(defaults);
  };
  if (launched == nullptr) {
    ABSL_ASSIGN_OR_RETURN(run.job, read_job_flags(JobDefaults(flags, program, nullptr)));
    ABSL_RETURN_IF_ERROR(CheckFitsThisMachine(run.start, run.job, ranks, run.context));
  }
  ABSL_RETURN_IF_ERROR(OpenData(run));
  loop::JobFlagDefaults defaults = JobDefaults(flags, program, &run.data);
  ABSL_ASSIGN_OR_RETURN(run.job, read_job_flags(defaults));
  if (program.choose_fastest) {
    defaults.microbatch =
        ChooseMicrobatch(run.start, *run.data.training, run.context, run.job.job, ranks, gpu);
    ABSL_ASSIGN_OR_RETURN(run.job, read_job_flags(defaults));
  }
  ConnectData(run);
  ConnectModel(run);
  ABSL_RETURN_IF_ERROR(FillSettings(run));
  run.job.job.notes.insert(flags.as_text.begin(), flags.as_text.end());
  return run;
}

}  // namespace baton::lm::internal
