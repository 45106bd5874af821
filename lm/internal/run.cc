#include "baton/lm/internal/run.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/dist/cache.h"
#include "baton/lm/data/sources.h"
#include "baton/lm/internal/export.h"
#include "baton/lm/internal/fit.h"
#include "baton/lm/internal/preflight.h"

namespace baton::lm::internal {
namespace {

namespace fs = std::filesystem;

// `data` is null before it is known.
loop::JobFlagDefaults Defaults(const TrainerFlags& flags, const TrainerProgram& program,
                               const Dataset* data) {
  loop::JobFlagDefaults defaults = {
      .steps = 400, .batch = 32, .microbatch = 4, .lr = 2e-3, .warmup = 20};
  if (!flags.init.empty()) {
    // An adapter starts at zero and has few weights, so it takes about ten times the rate.
    const double lr = flags.lora() || flags.random_init ? 5e-4 : 5e-5;
    defaults = {.steps = 100, .batch = 8, .microbatch = 1, .lr = lr, .warmup = 10};
  }
  defaults.pipeline = program.pipeline;
  defaults.epoch_samples = data != nullptr ? data->training->size() : 1;
  if (!flags.init.empty() && data != nullptr && data->records) {
    defaults.epochs = 3;
    defaults.warmup.reset();
    // Packed, a small data set has so few rows that an epoch would be a step or two.
    if (flags.pack) defaults.batch = std::clamp<int64_t>(defaults.epoch_samples / 16, 1, 8);
  }
  return defaults;
}

int64_t DefaultContext(const TrainerFlags& flags, const Architecture& model) {
  if (flags.init.empty()) return model.positions;
  const absl::StatusOr<Sources> sources = FindSources(flags.data);
  const bool records = sources.ok() && sources->content == Content::kRecords;
  return std::min<int64_t>(records ? 1024 : 128, model.positions);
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
  if (flags.valid_data.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Dataset validation, open(flags.valid_data, /*keep_remainder=*/true));
  run.data.validation = validation.training;
  run.data.summary += "Validation: " + validation.summary;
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
                        dist::Cached(key, [&](const fs::path& to) -> absl::Status {
                          ABSL_ASSIGN_OR_RETURN(const std::string checksum, Checksum(base.by_name));
                          return base::WriteFile(to, checksum);
                        }));
  return base::ReadFile(saved);
}

// What a resume must find unchanged. A setting that a stored run lacks refuses its resume, so each
// is set only for the kind of run that has always had it.
absl::Status FillSettings(Run& run) {
  const Start& start = run.start;
  auto& settings = run.job.job.settings;
  settings = start.model.architecture.settings;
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

std::string DescribeDefaults(const TrainerProgram& program) {
  return absl::StrCat(R"(Defaults       A new model   With --init   With --init and JSON Lines
  --context    64            128           1024
  --batch      32            8             8, or down to 1 for 16 packed steps an epoch
  --microbatch 4             1             1
  --steps      400           100           --epochs=3
  --warmup     20            10            a tenth of the steps, up to 100
  --lr         2e-3          5e-5, or 5e-4 with LoRA or --random_init
  --pipeline   )",
                      program.pipeline);
}

absl::StatusOr<loop::JobFlags> ReadEarlyJobFlags(const TrainerFlags& flags,
                                                 const TrainerProgram& program) {
  ABSL_ASSIGN_OR_RETURN(auto early, loop::ReadJobFlags(Defaults(flags, program, nullptr)));
  if (early.job.valid_every > 0 && flags.valid_fraction == 0 && flags.valid_data.empty()) {
    return base::UsageError("--valid_every needs a --valid_fraction above 0, or --valid_data");
  }
  return early;
}

absl::StatusOr<Run> PrepareRun(const TrainerFlags& flags, const TrainerProgram& program,
                               bool all_ranks_here) {
  Run run;
  run.flags = flags;
  ABSL_ASSIGN_OR_RETURN(run.job, ReadEarlyJobFlags(flags, program));
  ABSL_ASSIGN_OR_RETURN(run.start, OpenStart(flags, program));
  run.context =
      flags.context ? *flags.context : DefaultContext(flags, run.start.model.architecture);
  ABSL_RETURN_IF_ERROR(CheckStages(run.start.model, run.job.job));
  ABSL_RETURN_IF_ERROR(CheckExportFolders(run.job.job.out, flags, run.start));
  if (all_ranks_here) {
    ABSL_RETURN_IF_ERROR(CheckFitsThisMachine(run.start, run.job, run.context));
  }
  ABSL_RETURN_IF_ERROR(OpenData(run));
  ABSL_ASSIGN_OR_RETURN(run.job, loop::ReadJobFlags(Defaults(flags, program, &run.data)));
  ConnectData(run);
  ConnectModel(run);
  ABSL_RETURN_IF_ERROR(FillSettings(run));
  return run;
}

}  // namespace baton::lm::internal
