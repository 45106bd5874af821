#include "baton/examples/gpt/flags.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/units.h"
#include "baton/examples/gpt/config_json.h"
#include "baton/examples/gpt/json_file.h"
#include "baton/loop/rate.h"

ABSL_FLAG(std::string, data, "",
          "A text file, a folder of them, or a .bin of little-endian uint16 tokens. By default, "
          "LibTorch's c10 headers.");
ABSL_FLAG(std::string, init, "",
          "A Hugging Face GPT-2 folder to fine-tune. Its tokenizer is used in place of bytes.");

ABSL_FLAG(std::optional<int64_t>, layers, std::nullopt, "Transformer blocks: 4, or as in --init.");
ABSL_FLAG(std::optional<int64_t>, width, std::nullopt,
          "The size of the residual stream: 128, or as in --init.");
ABSL_FLAG(std::optional<int64_t>, heads, std::nullopt, "Attention heads: 4, or as in --init.");
ABSL_FLAG(std::optional<int64_t>, vocab, std::nullopt,
          "The size of the vocabulary: 256, or as in --init.");
ABSL_FLAG(std::optional<double>, dropout, std::nullopt,
          "The probability of every dropout: 0, or as in --init.");

ABSL_FLAG(std::optional<int64_t>, context, std::nullopt,
          "Tokens per sequence: 64, or with --init 128 if the model allows.");
ABSL_FLAG(std::optional<int64_t>, batch, std::nullopt,
          "Sequences per step, over all replicas: 32, or with --init 8.");
ABSL_FLAG(std::optional<int64_t>, microbatch, std::nullopt,
          "Sequences per microbatch: 4, or with --init 1. The last may be smaller.");
ABSL_FLAG(std::optional<int64_t>, steps, std::nullopt, "Optimizer steps: 400, or with --init 100.");
ABSL_FLAG(std::optional<double>, lr, std::nullopt,
          "The peak learning rate: 2e-3, or with --init 5e-5.");
ABSL_FLAG(std::optional<int64_t>, warmup, std::nullopt,
          "Steps over which the rate rises to its peak: 20, or with --init 10.");
ABSL_FLAG(std::string, lr_schedule, "cosine", "cosine (down to a tenth of the peak) or constant.");
ABSL_FLAG(double, weight_decay, 0.1, "AdamW's, on tensors of two or more dimensions.");
ABSL_FLAG(double, clip, 1, "The largest global gradient norm, or 0 for no clipping.");
ABSL_FLAG(uint64_t, seed, 0, "For the weights, the order of the data, dropout and the sample.");
ABSL_FLAG(bool, shuffle, true, "Whether to take the sequences in a new order on every pass.");

ABSL_FLAG(double, valid_fraction, 0.05, "The share of the tokens, at the end, to validate on.");
ABSL_FLAG(std::optional<int64_t>, valid_sequences, std::nullopt,
          "The most sequences that one validation reads: 512, or with --init 32.");
ABSL_FLAG(int64_t, valid_every, 0, "Steps between validations, or 0 for one at the end.");
ABSL_FLAG(std::optional<int64_t>, sample, std::nullopt,
          "Tokens to generate at the end: 200, or with --init 50.");

ABSL_FLAG(int, pipeline, 2, "Ranks that share one copy of the model.");
ABSL_FLAG(std::optional<int>, data_parallel, std::nullopt,
          "Copies of the model: 1, or under a launcher as many as its ranks make.");
ABSL_FLAG(int, threads, 0, "Threads for each rank, or 0 to share the cores evenly.");
ABSL_FLAG(bool, shard_optimizer, false, "Whether the copies divide the optimizer's state.");
ABSL_FLAG(std::string, schedule, "auto", "auto, gpipe, 1f1b, interleaved, zb_h1, zb_h2 or zb_v.");
ABSL_FLAG(std::optional<int>, chunks, std::nullopt,
          "Stages on each rank. By default, what the schedule prefers.");
ABSL_FLAG(std::string, partition, "auto",
          "auto (by measured time), uniform, parameters, or layers per stage, such as 3,5.");
ABSL_FLAG(std::string, recompute, "none",
          "none, selective, full, or auto: the fastest plan that fits --memory_budget.");
ABSL_FLAG(std::string, memory_budget, "", "For each rank's activations, such as 512MiB.");
ABSL_FLAG(std::string, device, "auto", "auto, cpu or cuda.");
ABSL_FLAG(std::string, precision, "fp32", "fp32 or bf16.");
ABSL_FLAG(std::string, timeout, "10m", "How long a rank waits for another, such as 90s or 1h.");

ABSL_FLAG(std::string, out, "",
          "The run's folder; the same one again resumes it. By default, a new one under runs/.");
ABSL_FLAG(int64_t, save_every, 0,
          "Steps between checkpoints, or 0 to save only on a signal and at the end.");
ABSL_FLAG(int, keep, 2, "How many of the newest checkpoints stay.");
ABSL_FLAG(bool, trace, false, "Whether to write the first steps' timeline to trace.json.");

namespace gpt {
namespace {

namespace base = baton::base;
namespace fs = std::filesystem;

constexpr int64_t kMostSteps = 2'000'000'000;
constexpr int64_t kMostSequences = 1 << 20;
constexpr int kMostRanks = 1 << 14;

// Reads flags, and keeps the first error.
class Checker {
 public:
  template <typename T>
  using Same = std::type_identity_t<T>;

  template <typename T>
  T Number(const absl::Flag<T>& flag, Same<T> least, Same<T> most) {
    return Within(flag.Name(), absl::GetFlag(flag), least, most);
  }

  template <typename T>
  std::optional<T> Given(const absl::Flag<std::optional<T>>& flag, Same<T> least, Same<T> most) {
    const std::optional<T> value = absl::GetFlag(flag);
    if (!value) return std::nullopt;
    return Within(flag.Name(), *value, least, most);
  }

  std::string Choice(const absl::Flag<std::string>& flag, const std::vector<std::string>& choices) {
    std::string value = absl::GetFlag(flag);
    Require(std::ranges::count(choices, value) > 0, "--", flag.Name(), " must be one of ",
            absl::StrJoin(choices, ", "), ", not ", Quote(value));
    return value;
  }

  template <typename... Parts>
  void Require(bool holds, const Parts&... message) {
    if (!holds) status_.Update(base::UsageError(absl::StrCat(message...)));
  }

  const absl::Status& status() const { return status_; }

 private:
  // Gives `least` in place of a bad value, so that later checks can compute with it.
  template <typename T>
  T Within(std::string_view name, T value, T least, T most) {
    const bool holds = value >= least && value <= most;  // False for NaN.
    Require(holds, "--", name, " must be from ", least, " to ", most, ", not ", value);
    return holds ? value : least;
  }

  absl::Status status_;
};

absl::Status ReadInit(Settings& settings) {
  const fs::path& folder = settings.job.init;
  std::error_code absent;
  if (!fs::is_directory(folder, absent)) {
    return absl::NotFoundError(absl::StrCat(
        "--init: ", folder.string(), fs::exists(folder, absent) ? " is a file" : " does not exist",
        ". Name a Hugging Face folder on this machine, with config.json and the weights"));
  }
  ABSL_ASSIGN_OR_RETURN(settings.init_config, ReadJsonObject(folder / "config.json"));
  const auto config = ConfigFromJson(settings.init_config);
  ABSL_RETURN_IF_ERROR(base::Within((folder / "config.json").string(), config.status()));
  settings.model = *config;
  return absl::OkStatus();
}

void ReadModel(bool tuning, Checker& check, Settings& settings) {
  Config& model = settings.model;
  const auto size = [&](const auto& flag, int64_t most, int64_t& field) {
    const int64_t value = check.Given(flag, 1, most).value_or(field);
    check.Require(!tuning || value == field, "--", flag.Name(), " is ", value,
                  ", but the model of --init has ", field, ". Leave the flag out");
    field = value;
  };
  size(FLAGS_layers, kMostLayers, model.layers);
  size(FLAGS_width, kLargestWidth, model.width);
  size(FLAGS_heads, kLargestWidth, model.heads);
  size(FLAGS_vocab, kLargestTable, model.vocab);
  check.Require(model.width % model.heads == 0, "--heads (", model.heads, ") must divide --width (",
                model.width, ")");
  if (const auto dropout = check.Given(FLAGS_dropout, 0, 0.999)) {
    model.embedding_dropout = model.attention_dropout = model.dropout = *dropout;
  }
  settings.context = check.Given(FLAGS_context, 1, kLargestTable)
                         .value_or(tuning ? std::min<int64_t>(128, model.positions) : 64);
  if (!tuning) model.positions = settings.context;
  check.Require(settings.context <= model.positions, "--context is ", settings.context,
                ", but the model of --init has only ", model.positions, " positions");
}

void ReadTraining(bool tuning, Checker& check, Settings& settings) {
  baton::loop::JobOptions& job = settings.job;
  job.batch = check.Given(FLAGS_batch, 1, kMostSequences).value_or(tuning ? 8 : 32);
  job.microbatch = check.Given(FLAGS_microbatch, 1, kMostSequences).value_or(tuning ? 1 : 4);
  job.steps = check.Given(FLAGS_steps, 1, kMostSteps).value_or(tuning ? 100 : 400);
  const double peak = check.Given(FLAGS_lr, 0, 1e30).value_or(tuning ? 5e-5 : 2e-3);
  const int64_t warmup = check.Given(FLAGS_warmup, 0, kMostSteps).value_or(tuning ? 10 : 20);
  job.rate = check.Choice(FLAGS_lr_schedule, {"cosine", "constant"}) == "cosine"
                 ? baton::loop::CosineRate(peak, warmup, job.steps)
                 : baton::loop::ConstantRate(peak, warmup);
  job.clip = check.Number(FLAGS_clip, 0, 1e30);
  job.seed = absl::GetFlag(FLAGS_seed);
  settings.weight_decay = check.Number(FLAGS_weight_decay, 0, 1000);
  settings.shuffle = absl::GetFlag(FLAGS_shuffle);

  settings.valid_fraction = check.Number(FLAGS_valid_fraction, 0, 0.999);
  settings.valid_sequences =
      check.Given(FLAGS_valid_sequences, 1, kMostSequences).value_or(tuning ? 32 : 512);
  job.valid_every = check.Number(FLAGS_valid_every, 0, kMostSteps);
  check.Require(job.valid_every == 0 || settings.valid_fraction > 0,
                "--valid_every needs a --valid_fraction above 0");
  settings.sample = check.Given(FLAGS_sample, 0, 1'000'000).value_or(tuning ? 50 : 200);
}

void ReadLayout(Checker& check, Settings& settings) {
  baton::loop::JobOptions& job = settings.job;
  job.pipeline = check.Number(FLAGS_pipeline, 1, kMostRanks);
  settings.data_parallel = check.Given(FLAGS_data_parallel, 1, kMostRanks);
  settings.threads = check.Number(FLAGS_threads, 0, 1024);
  job.shard_optimizer = absl::GetFlag(FLAGS_shard_optimizer);
  job.schedule = absl::GetFlag(FLAGS_schedule);
  job.chunks = check.Given(FLAGS_chunks, 1, kMostLayers).value_or(0);
  job.partition = absl::GetFlag(FLAGS_partition);
  job.recompute = absl::GetFlag(FLAGS_recompute);
  job.precision = absl::GetFlag(FLAGS_precision);
  if (const std::string budget = absl::GetFlag(FLAGS_memory_budget); !budget.empty()) {
    job.memory_budget = base::ParseBytes(budget).value_or(0);
    check.Require(job.memory_budget > 0, "--memory_budget must be a size such as 512MiB, not ",
                  Quote(budget));
  }

  const std::string device = check.Choice(FLAGS_device, {"auto", "cpu", "cuda"});
  if (device != "auto") settings.world.device = device == "cpu" ? c10::kCPU : c10::kCUDA;
  const std::string timeout = absl::GetFlag(FLAGS_timeout);
  absl::Duration& wait = settings.world.timeout;
  double seconds = 0;
  const bool read =
      absl::ParseDuration(absl::SimpleAtod(timeout, &seconds) ? timeout + "s" : timeout, &wait);
  check.Require(read && wait >= absl::Seconds(1) && wait <= absl::Hours(240),
                "--timeout must be a time from 1s to 240h, not ", Quote(timeout));
}

void ReadPaths(Checker& check, Settings& settings) {
  if (const std::string data = absl::GetFlag(FLAGS_data); !data.empty()) {
    settings.data = base::CallerPath(data);
  } else {
    std::error_code unknown;
    settings.data = fs::read_symlink("/proc/self/exe", unknown).replace_filename("c10.txt");
  }
  settings.job.out = base::CallerPath(absl::GetFlag(FLAGS_out));
  settings.job.save_every = check.Number(FLAGS_save_every, 0, kMostSteps);
  settings.job.keep = check.Number(FLAGS_keep, 1, 1'000'000'000);
  settings.job.trace = absl::GetFlag(FLAGS_trace);
}

}  // namespace

absl::StatusOr<Settings> ReadFlags() {
  Settings settings;
  settings.job.init = base::CallerPath(absl::GetFlag(FLAGS_init));
  const bool tuning = !settings.job.init.empty();
  if (tuning) {
    ABSL_RETURN_IF_ERROR(ReadInit(settings));
  }
  Checker check;
  ReadModel(tuning, check, settings);
  ReadTraining(tuning, check, settings);
  ReadLayout(check, settings);
  ReadPaths(check, settings);
  ABSL_RETURN_IF_ERROR(check.status());
  return settings;
}

}  // namespace gpt
