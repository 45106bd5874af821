// The options of a `Job`, and the reports that it returns and passes to its callbacks.
//
//   const loop::JobOptions options = {
//       .pipeline = 2, .steps = 1000, .batch = 64, .rate = loop::CosineRate(3e-4, 100, 1000)};
//   ABSL_RETURN_IF_ERROR(loop::Validate(options));
#ifndef BATON_LOOP_JOB_OPTIONS_H_
#define BATON_LOOP_JOB_OPTIONS_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/loop/job/data.h"
#include "baton/loop/rate.h"
#include "baton/module/values.h"
#include "baton/serialization/load.h"
#include "baton/serialization/stateful.h"

namespace torch::optim {
class Optimizer;
}  // namespace torch::optim

namespace baton::loop {

// Makes a rank's optimizer: LibTorch's SGD, Adam, AdamW, RMSprop or Adagrad, or a subclass of one.
// With sharding or tensor ranks, a parameter may be a part of the whole, so the update must be
// elementwise. `parameters` is never empty. When parameters are unfrozen during the run, the
// factory is called again with just those.
using OptimizerFactory =
    std::function<std::unique_ptr<torch::optim::Optimizer>(const module::NamedTensors& parameters)>;

using Metrics = std::map<std::string, double>;

// The result of one training step. It is the same on every rank, except for `seconds`.
struct StepReport {
  int64_t step = 0;
  double loss = 0;       // Before the update.
  double grad_norm = 0;  // Before clipping.
  double lr = 0;
  double weight = 0;  // The sum of the loss's weights, such as a count of tokens.
  double seconds = 0;
  std::optional<double> valid_loss;
  std::optional<int64_t> input_tokens = std::nullopt;  // From `JobOptions::count_input_tokens`.
  // The loss's metrics, before the update, and those of this step's validation if it had one.
  Metrics metrics = {};
  Metrics valid_metrics = {};
};

// The result of evaluating some data. It is the same on every rank.
struct Evaluation {
  std::optional<double> loss;  // None if the weight is 0.
  double weight = 0;
  // The loss's metrics, and those of `JobOptions::compute_metrics`. A metric whose own weight is 0
  // is NaN.
  Metrics metrics;
  // The loss's predictions, on the CPU, in the order of the samples.
  Batch predictions;
};

// Asks the job to choose its own layout. It times the layers, and takes the fastest layout that
// fits in memory. Job options that are "auto" are chosen in the same search.
struct AutoLayoutOptions {
  // The memory limit of each rank, in bytes. It covers the whole process, or on a GPU all that the
  // process uses there. Default: 0, for the rank's share of its device's memory.
  int64_t memory_cap = 0;
  // Whether the job chooses the option of the same name. If false, the value in `JobOptions` holds.
  bool pipeline = true;
  bool tensor_parallel = true;
  bool shard = true;
  bool recompute = true;
  // Whether `microbatch` may be lowered. That changes random draws and batch statistics.
  bool microbatch = false;
  // The count of replicas. Default: 0, for any.
  int data_parallel = 0;
  // For samples that vary in size: returns the largest batch of `samples` samples, to measure the
  // layers on. Default: the layers are measured on the next step's first samples.
  std::function<Batch(int64_t samples)> largest_batch = {};
};

struct JobOptions {
  // The number of ranks in a pipeline. One copy of the model takes `pipeline * tensor_parallel`
  // ranks, and the world's other ranks become replicas. This option, those from `schedule` to
  // `shard_optimizer`, `tensor_parallel` and `shard` make up the layout. The layout changes the
  // result only by rounding, except that running statistics, such as BatchNorm's, are those of the
  // first replica.
  int pipeline = 1;
  // The pipeline schedule: "auto", "gpipe", "1f1b", "interleaved", "zb_h1", "zb_h2" or "zb_v".
  std::string schedule = "auto";
  // Stages on each rank. Default: 0, for what the schedule or the planner prefers.
  int chunks = 0;
  // How the layers are divided into stages: "auto" (at the list's split marks, or else by measured
  // time), "uniform", "parameters", or the number of layers in each stage, as in "3,5".
  std::string partition = "auto";
  // Activation recomputation: "none", "selective", "full", or "auto" for the fastest mix whose
  // activations fit `memory_budget` bytes on each rank. "auto" and a budget require each other.
  std::string recompute = "none";
  int64_t memory_budget = 0;
  // Whether the replicas divide the optimizer's state. See `shard`.
  bool shard_optimizer = false;
  // "fp32", or "bf16" by autocast.
  std::string precision = "fp32";

  // The number of optimizer steps in the run, unless `samples` or `epochs` is set.
  int64_t steps = 1000;
  // Samples in a step over all replicas, and in a microbatch. A step's last microbatch may have
  // fewer.
  int64_t batch = 32;
  int64_t microbatch = 4;
  // The tensors of a batch that are the first layer's positional values. All are named values too.
  std::vector<std::string> inputs = {"input"};
  // The learning rate schedule. It applies to the parameter group with the highest learning rate,
  // and the other groups keep their ratio to that one. Default: the optimizer's own learning rates.
  Rate rate;
  // The largest global gradient norm. Default: 0, for no clipping.
  double clip = 0;
  // Seeds the initial weights, and the random draws of each step and batch. A resume must use the
  // same seed.
  uint64_t seed = 0;

  // The initial weights: anything that `serialization::Open` reads. A resume does not read them,
  // unless `save_frozen` is false.
  std::filesystem::path init;
  // Maps the model's names to the keys of `init`.
  serialization::KeyMap init_keys;

  // The validation data. Its first `valid_samples` samples are evaluated after the last step, and
  // every `valid_every` steps. If `valid_every` is 0, they are evaluated after each epoch of
  // training data that has a size. A run with `keep_best` that has no epochs, or no more than one,
  // then validates about 20 times.
  Batches valid_batches;
  int64_t valid_samples = 0;
  int64_t valid_every = 0;

  // The run's folder, which every rank must see. If it holds a checkpoint, the job resumes.
  // Default: a new one under "runs".
  std::filesystem::path out;
  // Steps between checkpoints, besides those on a signal and at the end. Default: 0, for only
  // those.
  int64_t save_every = 0;
  // How many of the newest checkpoints are kept.
  int keep = 2;
  // The values that define the model and the data, such as {"width", "768"}. A resume fails if any
  // of them differs. If there are any settings, the layers' timings are cached under them.
  std::map<std::string, std::string> settings;
  // Values to record in "options.json" beside these options. They may change on a resume.
  std::map<std::string, std::string> notes;
  // Objects whose state is saved from rank 0, and restored on every rank. They must outlive the
  // job.
  std::map<std::string, serialization::Stateful*> state;

  // Called on every rank after each step's update and validation, before it is saved. An error ends
  // the job. `Job::AddCallback` offers more.
  std::vector<std::function<absl::Status(const StepReport&)>> callbacks;
  // What the loss's weight counts, for the progress bar.
  std::string unit = "tokens";
  // Whether rank 0 prints the plan and the progress to stderr.
  bool verbose = true;
  // Whether to write the ranks' timeline of the first 10 steps to "trace.json", for Perfetto.
  bool trace = false;

  // Ends the run after this many samples, in place of `steps`, so the last batch may be smaller.
  // `rate` is then given the samples so far over `batch`, rounded up.
  // Default: 0, for no such end.
  int64_t samples = 0;
  // Called on each rank of a new run with its parameters and buffers, after `init` was read.
  // Without `save_frozen` a resume calls it too, before the checkpoint is read.
  std::function<absl::Status(const module::NamedTensors& state)> after_init;
  // If false, checkpoints leave out the parameters that have been frozen throughout, and a resume
  // takes them from `init` or their factories again. Put what identifies them into `settings`.
  bool save_frozen = true;
  // Returns the number of tokens that the model reads in the samples [begin, end), which may be
  // more than the loss covers. The count is logged as "input_tokens", and is what the progress
  // bar's speed counts.
  std::function<int64_t(int64_t begin, int64_t end)> count_input_tokens;
  // Also saves after the first step that ends this long after the last save. Default: never.
  absl::Duration save_interval = absl::InfiniteDuration();
  // Whether a tensor of `init` that the model lacks is an error. Default: a warning.
  bool strict_init = false;
  // Whether a tensor that `init` lacks, or has in another shape, keeps its initial value, as a new
  // head should. Default: an error.
  bool partial_init = false;
  // The names in `settings` that earlier versions of the program did not record. A checkpoint that
  // lacks one still resumes, with a warning.
  std::set<std::string> newer_settings;

  // Sets `samples`, which must be left at 0, to this many times the size of the training data.
  // Default: 0, for no such end.
  double epochs = 0;
  // The name of a metric, such as "valid_accuracy". The checkpoint of the validation with its best
  // value is never pruned, and is the one exported. Default: none.
  std::string keep_best = {};
  // Ends the run, as finished, after this many validations in a row with no better value.
  // Requires `keep_best`. Default: 0, for never.
  int64_t patience = 0;
  // Which value is best: "min", "max", or "auto" to tell from a word such as "loss" or "accuracy".
  std::string keep_best_mode = "auto";
  // Computes metrics that are not means, such as F1, from all of the loss's predictions in an
  // evaluation. It runs on rank 0, and may throw.
  std::function<Metrics(const Batch& predictions)> compute_metrics = {};
  // Keeps an exponential moving average of the parameters that train, which evaluation, prediction
  // and export then use. Each update keeps this fraction of the average. Default: 0, for none.
  double ema_decay = 0;

  // The ranks that share each layer. Only `lm::TrainerMain` prepares its layers for more than 1,
  // which it does for any family that is made of `nn` modules.
  int tensor_parallel = 1;
  // What the replicas divide among them: "none", the "optimizer" state, also the "gradients", or
  // also the "parameters". `shard_optimizer` makes "none" mean "optimizer".
  std::string shard = "none";
  // If set, the job chooses its layout, and from `Job::Start` on `Job::options` holds the choice.
  // Default: the layout is as given.
  std::optional<AutoLayoutOptions> auto_layout = {};
};

// Checks as much of `options` as is possible without a model or ranks. `Job::Create` calls this
// too. Every error is a `base::UsageError`.
absl::Status Validate(const JobOptions& options);

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_OPTIONS_H_
