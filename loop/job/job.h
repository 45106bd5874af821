// Training a list of layers over a job's ranks.
#ifndef BATON_LOOP_JOB_JOB_H_
#define BATON_LOOP_JOB_JOB_H_

#include <torch/optim/optimizer.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/loop/rate.h"

namespace baton::loop {

// Samples `begin` to `end` of the batch of `step`, which is counted from 1. The tensor named
// "input" enters the first layer, and the others are named values. It must give the same on every
// rank.
using Batches =
    std::function<std::map<std::string, at::Tensor>(int64_t step, int64_t begin, int64_t end)>;

using OptimizerFactory =
    std::function<std::unique_ptr<torch::optim::Optimizer>(const module::NamedTensors& parameters)>;

struct JobOptions {
  int pipeline = 1;
  // "auto", "uniform", or the layers of each stage, as in "3,5".
  std::string partition = "auto";
  int64_t steps = 1000;
  int64_t batch = 32;
  int64_t microbatch = 4;
  Rate rate;
  double clip = 0;
  uint64_t seed = 0;
  std::filesystem::path out;
};

// Trains, logging to `metrics.jsonl` in `options.out`, and returns the trained pipeline.
absl::StatusOr<std::unique_ptr<dist::Pipeline>> Train(
    const dist::World& world, const module::Layers& layers, const dist::LossFunction& loss,
    const OptimizerFactory& make_optimizer, const Batches& batches, const JobOptions& options);

// The mean loss over the first `samples` of step 1.
absl::StatusOr<double> Evaluate(dist::Pipeline& pipeline, const Batches& batches, int64_t samples,
                                int64_t microbatch);

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_JOB_H_
