// The command line that every trainer shares: steps, batch, learning rate, layout and saving.
// Linking this library defines those Abseil flags, which docs/job.md lists.
//
//   base::ParseCommandLine(argc, argv, "Trains my model.");
//   const auto flags = loop::ReadJobFlags({.lr = 1e-3, .epoch_samples = 60'000});
//   if (!flags.ok()) return base::Report("train", flags.status());
//   const auto rank_main = [&](const dist::World& world) -> absl::Status {
//     ABSL_RETURN_IF_ERROR(flags->SetUpRank(world));
//     ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, layers, loss, flags->make_optimizer,
//                                                       flags->job));
//     return job.Run(batches);
//   };
//   return dist::Main(argc, argv, flags->processes(), flags->world, rank_main);
#ifndef BATON_LOOP_JOB_FLAGS_H_
#define BATON_LOOP_JOB_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/dist/world.h"
#include "baton/loop/job/options.h"

namespace baton::loop {

// A program's defaults for the flags that are not given. Most fields are named after their flag.
struct JobFlagDefaults {
  int64_t steps = 1000;
  // The run's length in epochs, in place of `steps`. Default: none.
  std::optional<double> epochs;
  int64_t batch = 32;
  int64_t microbatch = 4;
  double lr = 1e-3;
  // The learning rate's warm-up steps. Default: a tenth of the steps, but at most 100.
  std::optional<int64_t> warmup;
  int pipeline = 1;
  std::string precision = "fp32";
  // The samples in one pass over the data, which `--epochs` multiplies. Default: 0, for data
  // without an end, where `--epochs` is an error.
  int64_t epoch_samples = 0;
  // The replicas to start when there is no launcher.
  int data_parallel = 1;
  std::string lr_schedule = "cosine";
  double weight_decay = 0.1;
  double clip = 1;
  std::string out = {};
  std::string keep_best = {};
  // "manual" or "auto".
  std::string layout = "manual";
  // Whether `--layout=auto` may lower `microbatch`. Set it only if the microbatch size does not
  // affect the losses.
  bool any_microbatch = false;
};

// The checked flags, as the arguments of `dist::Main` and `Job::Create`.
struct JobFlags {
  // The number of ranks to start, unless a launcher has started them.
  int processes() const {
    return ranks.value_or(job.pipeline * job.tensor_parallel *
                          data_parallel.value_or(default_data_parallel));
  }

  // Gives this rank its share of the cores, and installs the caching allocator. Call it on each
  // rank. Returns a usage error if the world has a different number of ranks than the flags ask
  // for.
  absl::Status SetUpRank(const dist::World& joined) const;

  JobOptions job;
  // AdamW, with weight decay on tensors of two or more dimensions.
  OptimizerFactory make_optimizer;
  dist::WorldOptions world;
  // The value of `--data_parallel`, if it was given.
  std::optional<int> data_parallel;
  // The threads for each rank, or 0 to share the cores evenly.
  int threads = 0;
  // A copy of `JobFlagDefaults::data_parallel`.
  int default_data_parallel = 1;
  // The value of `--ranks`, if it was given.
  std::optional<int> ranks = {};
};

// Reads and checks the flags, which must already be parsed. It may be called again with other
// defaults, once the data is known. Every error is a `base::UsageError`.
absl::StatusOr<JobFlags> ReadJobFlags(const JobFlagDefaults& defaults);

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_FLAGS_H_
