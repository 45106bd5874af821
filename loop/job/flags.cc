#include "baton/loop/job/flags.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "baton/base/command_line.h"
#include "baton/base/flag_checker.h"
#include "baton/base/units.h"
#include "baton/kernels/adamw.h"
#include "baton/kernels/allocator.h"
#include "baton/kernels/threads.h"
#include "baton/loop/rate.h"

ABSL_FLAG(std::optional<int64_t>, steps, std::nullopt, "Optimizer steps.");
ABSL_FLAG(std::optional<double>, epochs, std::nullopt,
          "Passes over the data, in place of --steps. The last batch may be smaller.");
ABSL_FLAG(std::optional<int64_t>, batch, std::nullopt, "Samples per step, over all replicas.");
ABSL_FLAG(std::optional<int64_t>, microbatch, std::nullopt,
          "Samples per microbatch. The last may be smaller.");
ABSL_FLAG(std::optional<double>, lr, std::nullopt, "The peak learning rate.");
ABSL_FLAG(std::optional<int64_t>, warmup, std::nullopt,
          "Steps over which the learning rate rises to its peak.");
ABSL_FLAG(std::optional<std::string>, lr_schedule, std::nullopt,
          "cosine (down to a tenth of the peak; the usual default) or constant.");
ABSL_FLAG(std::optional<double>, weight_decay, std::nullopt,
          "AdamW's, on tensors of two or more dimensions. The usual default is 0.1.");
ABSL_FLAG(std::optional<double>, clip, std::nullopt,
          "The largest global gradient norm, or 0 for no clipping. The usual default is 1.");
ABSL_FLAG(uint64_t, seed, 0, "For the weights, the order of the data, and every other draw.");
ABSL_FLAG(int64_t, valid_every, 0,
          "Steps between validations, besides the one at the end. With --keep_best, 0 is after "
          "each epoch or 20 times in the run.");
ABSL_FLAG(std::optional<std::string>, keep_best, std::nullopt,
          "A metric, such as valid_loss, or none. The checkpoint with its best value is kept and "
          "exported.");
ABSL_FLAG(std::string, keep_best_mode, "auto",
          "Which value is best: min, max, or auto by the metric's name.");
ABSL_FLAG(int64_t, patience, 0,
          "Ends the run after this many validations with no better --keep_best, or 0 for never.");
ABSL_FLAG(double, ema_decay, 0,
          "Validates and exports a moving average of the weights with this decay, such as 0.999.");

ABSL_FLAG(std::optional<std::string>, layout, std::nullopt,
          "auto times the layers, and chooses the layout flags that are not given. manual leaves "
          "them at their defaults.");
ABSL_FLAG(std::optional<int>, ranks, std::nullopt,
          "The processes to start: --pipeline times --data_parallel times --tensor_parallel.");
ABSL_FLAG(std::string, memory_cap, "",
          "For each rank's whole peak, such as 20GiB. By default its share of the device. This "
          "implies --layout=auto.");
ABSL_FLAG(std::optional<int>, pipeline, std::nullopt, "Ranks that share one copy of the model.");
ABSL_FLAG(std::optional<int>, data_parallel, std::nullopt,
          "Copies of the model. By default the program's choice, or under a launcher as many as "
          "its ranks make.");
ABSL_FLAG(int, threads, 0, "Threads for each rank, or 0 to share the cores evenly.");
ABSL_FLAG(std::optional<int>, tensor_parallel, std::nullopt, "Ranks that share each layer.");
ABSL_FLAG(
    std::optional<std::string>, shard, std::nullopt,
    "What the copies divide: none, optimizer (its state), gradients (too) or parameters (too).");
ABSL_FLAG(bool, shard_optimizer, false, "Means --shard=optimizer.");
ABSL_FLAG(std::string, schedule, "auto", "auto, gpipe, 1f1b, interleaved, zb_h1, zb_h2 or zb_v.");
ABSL_FLAG(std::optional<int>, chunks, std::nullopt,
          "Stages on each rank. By default, what the schedule prefers.");
ABSL_FLAG(std::string, partition, "auto",
          "auto (by measured time), uniform, parameters, or layers per stage, such as 3,5.");
ABSL_FLAG(std::optional<std::string>, recompute, std::nullopt,
          "none, selective, full, or auto: the fastest plan that fits --memory_budget.");
ABSL_FLAG(std::string, memory_budget, "", "For each rank's activations, such as 512MiB.");
ABSL_FLAG(std::string, device, "auto", "auto, cpu or cuda.");
ABSL_FLAG(std::optional<std::string>, precision, std::nullopt, "fp32 or bf16.");
ABSL_FLAG(std::string, timeout, "10m", "How long a rank waits for another, such as 90s or 1h.");

ABSL_FLAG(
    std::optional<std::string>, out, std::nullopt,
    "The run's folder; the same one again resumes it. The usual default is a new one under runs/.");
ABSL_FLAG(int64_t, save_every, 0,
          "Steps between checkpoints, besides those by time, on a signal and at the end.");
ABSL_FLAG(std::string, save_interval, "15m",
          "The time between checkpoints, or inf for none by time.");
ABSL_FLAG(int, keep, 2, "How many of the newest checkpoints stay.");
ABSL_FLAG(bool, trace, false, "Whether to write the first steps' timeline to trace.json.");

namespace baton::loop {
namespace {

using base::internal::FlagChecker;
using base::internal::QuoteArgument;

constexpr int64_t kMostSteps = 2'000'000'000;
constexpr int64_t kLargestBatch = 1 << 20;
constexpr int kMostRanks = 1 << 14;
constexpr int kMostChunks = 4096;

OptimizerFactory AdamW(double weight_decay) {
  return [weight_decay](const module::NamedTensors& parameters) {
    std::vector<torch::optim::OptimizerParamGroup> groups;
    for (const bool decays : {true, false}) {
      std::vector<at::Tensor> members;
      for (const auto& item : parameters) {
        if ((item->dim() >= 2) == decays) members.push_back(item.value());
      }
      auto options = std::make_unique<torch::optim::AdamWOptions>();
      options->weight_decay(decays ? weight_decay : 0);
      groups.emplace_back(std::move(members), std::move(options));
    }
    return std::make_unique<kernels::AdamW>(groups);
  };
}

// Parses a duration, where a bare number means seconds. Returns 0 if `text` is not a duration.
absl::Duration ParseTime(const std::string& text) {
  if (double seconds = 0; absl::SimpleAtod(text, &seconds)) {
    return seconds > 0 ? absl::Seconds(seconds) : absl::ZeroDuration();
  }
  absl::Duration time;
  return absl::ParseDuration(text, &time) ? time : absl::ZeroDuration();
}

void ReadLength(const JobFlagDefaults& defaults, FlagChecker& check, JobOptions& job) {
  job.batch = check.Given(FLAGS_batch, 1, kLargestBatch).value_or(defaults.batch);
  job.microbatch = check.Given(FLAGS_microbatch, 1, kLargestBatch).value_or(defaults.microbatch);
  const std::optional<int64_t> steps = check.Given(FLAGS_steps, 1, kMostSteps);
  std::optional<double> epochs = check.Given(FLAGS_epochs, 1e-9, 1e9);
  check.Require(!steps || !epochs, "give --steps or --epochs, not both");
  if (!steps && !epochs) epochs = defaults.epochs;
  job.steps = steps.value_or(defaults.steps);
  if (!epochs) return;
  check.Require(defaults.epoch_samples > 0, "this data has no epochs. Give --steps");
  const double samples =
      std::max(1.0, std::round(*epochs * static_cast<double>(defaults.epoch_samples)));
  const bool fits = samples <= static_cast<double>(kMostSteps * job.batch);
  check.Require(fits, "--epochs=", *epochs, " makes more than ", kMostSteps, " steps");
  job.samples = fits ? std::llround(samples) : 1;
  job.steps = (job.samples + job.batch - 1) / job.batch;
}

void ReadOptimizer(const JobFlagDefaults& defaults, FlagChecker& check, JobFlags& flags) {
  JobOptions& job = flags.job;
  const double peak = check.Given(FLAGS_lr, 0, 1e30).value_or(defaults.lr);
  const int64_t warmup =
      check.Given(FLAGS_warmup, 0, kMostSteps)
          .value_or(defaults.warmup.value_or(std::min<int64_t>(job.steps / 10, 100)));
  const std::string schedule = absl::GetFlag(FLAGS_lr_schedule).value_or(defaults.lr_schedule);
  check.Require(schedule == "cosine" || schedule == "constant",
                "--lr_schedule must be one of cosine, constant, not ", QuoteArgument(schedule));
  job.rate =
      schedule == "cosine" ? CosineRate(peak, warmup, job.steps) : ConstantRate(peak, warmup);
  job.clip = check.Given(FLAGS_clip, 0, 1e30).value_or(defaults.clip);
  const double weight_decay =
      check.Given(FLAGS_weight_decay, 0, 1000).value_or(defaults.weight_decay);
  flags.make_optimizer = AdamW(weight_decay);
  // These values are hidden inside the schedule and the optimizer factory, so record them as notes.
  job.notes = {{"lr", absl::StrCat(peak)},
               {"warmup", absl::StrCat(warmup)},
               {"lr_schedule", schedule},
               {"weight_decay", absl::StrCat(weight_decay)}};
}

// Returns 0 if the flag is not given.
int64_t ReadBytes(const absl::Flag<std::string>& flag, FlagChecker& check) {
  const std::string text = absl::GetFlag(flag);
  const int64_t bytes = base::ParseBytes(text).value_or(0);
  check.Require(text.empty() || bytes > 0, "--", flag.Name(),
                " must be a size such as 512MiB, not ", QuoteArgument(text));
  return bytes;
}

// Must be called after `ReadLayout`.
void ReadAutoLayout(const JobFlagDefaults& defaults, FlagChecker& check, JobFlags& flags) {
  JobOptions& job = flags.job;
  flags.ranks = check.Given(FLAGS_ranks, 1, kMostRanks);
  const int64_t cap = ReadBytes(FLAGS_memory_cap, check);
  const std::string layout =
      absl::GetFlag(FLAGS_layout).value_or(cap > 0 ? "auto" : defaults.layout);
  if (layout != "auto") {
    check.Require(layout == "manual", "--layout must be one of auto, manual, not ",
                  QuoteArgument(layout));
    check.Require(cap == 0, "--memory_cap needs --layout=auto");
    return;
  }
  // With no budget of its own, --recompute=auto asks for what the layout does anyway.
  const bool recompute = absl::GetFlag(FLAGS_recompute).value_or("auto") == "auto";
  if (recompute) job.recompute = job.memory_budget > 0 ? "auto" : "none";
  const bool shard = absl::GetFlag(FLAGS_shard).value_or("auto") == "auto";
  if (shard) job.shard = "none";
  job.auto_layout = {.memory_cap = cap,
                     .pipeline = !absl::GetFlag(FLAGS_pipeline),
                     .tensor_parallel = !absl::GetFlag(FLAGS_tensor_parallel),
                     .shard = shard && !job.shard_optimizer,
                     .recompute = recompute && job.memory_budget == 0,
                     .microbatch = defaults.any_microbatch && !absl::GetFlag(FLAGS_microbatch),
                     .data_parallel = flags.data_parallel.value_or(0)};
}

void ReadLayout(const JobFlagDefaults& defaults, FlagChecker& check, JobFlags& flags) {
  JobOptions& job = flags.job;
  job.pipeline = check.Given(FLAGS_pipeline, 1, kMostRanks).value_or(defaults.pipeline);
  flags.data_parallel = check.Given(FLAGS_data_parallel, 1, kMostRanks);
  flags.default_data_parallel = defaults.data_parallel;
  flags.threads = check.Number(FLAGS_threads, 0, 1024);
  job.tensor_parallel = check.Given(FLAGS_tensor_parallel, 1, kMostRanks).value_or(1);
  job.shard = absl::GetFlag(FLAGS_shard).value_or("none");
  job.shard_optimizer = absl::GetFlag(FLAGS_shard_optimizer);
  const int64_t ranks = int64_t{job.pipeline} * job.tensor_parallel *
                        flags.data_parallel.value_or(defaults.data_parallel);
  check.Require(ranks <= int64_t{kMostRanks} * kMostRanks,
                "the layout has too many ranks: ", ranks);
  job.schedule = absl::GetFlag(FLAGS_schedule);
  job.chunks = check.Given(FLAGS_chunks, 1, kMostChunks).value_or(0);
  job.partition = absl::GetFlag(FLAGS_partition);
  job.recompute = absl::GetFlag(FLAGS_recompute).value_or("none");
  job.precision = absl::GetFlag(FLAGS_precision).value_or(defaults.precision);
  job.memory_budget = ReadBytes(FLAGS_memory_budget, check);

  const std::string device = check.Choice(FLAGS_device, {"auto", "cpu", "cuda"});
  if (device != "auto") flags.world.device = device == "cpu" ? c10::kCPU : c10::kCUDA;
  const std::string timeout = absl::GetFlag(FLAGS_timeout);
  const absl::Duration wait = flags.world.timeout = ParseTime(timeout);
  check.Require(wait >= absl::Seconds(1) && wait <= absl::Hours(240),
                "--timeout must be a time from 1s to 240h, not ", QuoteArgument(timeout));
}

}  // namespace

absl::Status JobFlags::SetUpRank(const dist::World& joined) const {
  if (ranks && *ranks != joined.size()) {
    return base::UsageError(absl::StrCat("--ranks is ", *ranks, ", but the launcher started ",
                                         joined.size(), " ranks"));
  }
  const int product = job.pipeline * job.tensor_parallel * data_parallel.value_or(1);
  if (data_parallel && !job.auto_layout && product != joined.size()) {
    return base::UsageError(absl::StrCat(
        "--pipeline times --data_parallel",
        job.tensor_parallel > 1 ? " times --tensor_parallel" : "", " is ", product,
        ranks ? ", but there are " : ", but the launcher started ", joined.size(), " ranks"));
  }
  kernels::AllocatorOptions allocator;
  // Idle pages count towards a cap too.
  if (job.auto_layout && job.auto_layout->memory_cap > 0) allocator.max_overhead = 0;
  kernels::UseCachingAllocator(allocator);
  const auto [sharer, sharers] = dist::internal::CoreSharersOf(joined);
  kernels::internal::ShareThreadsAmong({sharer, sharers},
                                       {joined.local_rank(), joined.local_size()}, threads);
  return absl::OkStatus();
}

absl::StatusOr<JobFlags> ReadJobFlags(const JobFlagDefaults& defaults) {
  JobFlags flags;
  FlagChecker check;
  ReadLength(defaults, check, flags.job);
  ReadOptimizer(defaults, check, flags);
  ReadLayout(defaults, check, flags);
  ReadAutoLayout(defaults, check, flags);
  JobOptions& job = flags.job;
  job.seed = absl::GetFlag(FLAGS_seed);
  job.valid_every = check.Number(FLAGS_valid_every, 0, kMostSteps);
  job.keep_best = absl::GetFlag(FLAGS_keep_best).value_or(defaults.keep_best);
  if (job.keep_best == "none") job.keep_best.clear();
  job.keep_best_mode = check.Choice(FLAGS_keep_best_mode, {"auto", "min", "max"});
  job.patience = check.Number(FLAGS_patience, 0, kMostSteps);
  job.ema_decay = absl::GetFlag(FLAGS_ema_decay);
  job.out = base::CallerPath(absl::GetFlag(FLAGS_out).value_or(defaults.out));
  job.save_every = check.Number(FLAGS_save_every, 0, kMostSteps);
  const std::string interval = absl::GetFlag(FLAGS_save_interval);
  job.save_interval = ParseTime(interval);
  check.Require(job.save_interval > absl::ZeroDuration(),
                "--save_interval must be a time such as 15m, or inf, not ",
                QuoteArgument(interval));
  job.keep = check.Number(FLAGS_keep, 1, 1'000'000'000);
  job.trace = absl::GetFlag(FLAGS_trace);
  const std::optional<double> epochs = absl::GetFlag(FLAGS_epochs);
  // Record the flags that the job's options do not hold.
  job.notes.insert({{"epochs", epochs ? absl::StrCat(*epochs) : "default"},
                    {"threads", absl::StrCat(flags.threads)},
                    {"layout", job.auto_layout ? "auto" : "manual"},
                    {"ranks", flags.ranks ? absl::StrCat(*flags.ranks) : "default"},
                    {"memory_cap", absl::GetFlag(FLAGS_memory_cap)},
                    {"device", absl::GetFlag(FLAGS_device)},
                    {"timeout", absl::FormatDuration(flags.world.timeout)}});
  ABSL_RETURN_IF_ERROR(check.status());
  ABSL_RETURN_IF_ERROR(Validate(job));
  return flags;
}

}  // namespace baton::loop
