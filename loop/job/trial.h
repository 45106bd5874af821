// A small classifier's job with a callback, for the tests that drive `Job` through its public
// targets alone.
#ifndef BATON_LOOP_JOB_TRIAL_H_
#define BATON_LOOP_JOB_TRIAL_H_

#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/utils.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"
#include "baton/loop/job/job.h"
#include "baton/loop/job/reduce_on_plateau.h"
#include "baton/module/sequential.h"
#include "baton/serialization/open.h"

namespace baton::loop::trial_testing {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using ::baton::testing::NewFolder;
using ::baton::testing::Outcome;
using ::nlohmann::json;
using serialization::Value;

inline constexpr int64_t kTraining = 22;
inline constexpr int64_t kValidation = 17;
inline constexpr double kRate = 0.03;

// A fifth of the labels are wrong, so the model overfits.
inline Batch Points(int64_t first, int64_t count) {
  const at::Tensor index = at::arange(first, first + count);
  const at::Tensor x = (index.unsqueeze(1) * at::arange(1.0, 5.0).sqrt()).sin();
  return {{"input", x},
          {"label", x.sum(1).gt(0).logical_xor(index.remainder(5).eq(0)).to(at::kLong)}};
}

inline nn::Sequential Net() {
  torch::manual_seed(1);
  return nn::Sequential(nn::Linear(4, 24), nn::Tanh(), nn::Linear(24, 24), nn::Tanh(),
                        nn::Linear(24, 2));
}

inline dist::Loss Classify(const module::Values& out) {
  const at::Tensor scores = out.positional[0], labels = out.named.at("label");
  const at::Tensor guesses = scores.argmax(1);
  return {.sum = at::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum),
          .weight = static_cast<double>(labels.numel()),
          .metrics = {{"accuracy", guesses.eq(labels).sum()},
                      {"recall", {(guesses * labels).sum(), labels.sum()}}},
          .predictions = {{"score", scores.softmax(1).select(1, 1)}, {"label", labels}}};
}

inline double Auc(const at::Tensor& scores, const at::Tensor& labels) {
  const at::Tensor positive = scores.masked_select(labels.eq(1)).unsqueeze(1);
  return positive.gt(scores.masked_select(labels.eq(0))).to(at::kDouble).mean().item<double>();
}

inline std::unique_ptr<torch::optim::Optimizer> MakeAdamW(const module::NamedTensors& parameters) {
  return std::make_unique<torch::optim::AdamW>(parameters.values(), kRate);
}

// A callback made of whichever functions a test sets.
struct Hooks : Callback {
  using Hook = std::function<absl::Status(Job&)>;
  static absl::Status Call(const Hook& hook, Job& job) {
    return hook ? hook(job) : absl::OkStatus();
  }

  absl::Status OnStart(Job& job) override { return Call(start, job); }
  absl::Status BeforeUpdate(Job& job, const StepReport&) override { return Call(update, job); }
  absl::Status AfterStep(Job& job, const StepReport&) override {
    return ++steps == job.step() ? Call(step, job) : absl::InternalError("its state was lost");
  }
  absl::Status AfterValidation(Job& job, const Evaluation&) override {
    return Call(validation, job);
  }
  absl::Status AfterSave(Job& job, const fs::path& checkpoint) override {
    saved.push_back(checkpoint.filename());
    ABSL_RETURN_IF_ERROR(serialization::Verify(checkpoint));
    return Call(save, job);
  }
  absl::Status OnEnd(Job& job) override { return Call(end, job); }
  absl::StatusOr<Value> SaveState() const override { return Value(steps); }
  absl::Status LoadState(const Value& state) override {
    steps = state.as_int();
    return absl::OkStatus();
  }

  Hook start, update, step, validation, save, end;
  int64_t steps = 0;
  std::vector<std::string> saved;
};

struct Layout {
  int pipeline = 1;
  int replicas = 1;
  const char* schedule = "1f1b";
  bool sharded = false;
};
inline constexpr Layout kLayouts[] = {{}, {2, 1, "zb_v"}, {1, 3, "1f1b", true}, {2, 2}};

struct Trial {
  absl::StatusOr<Job> Create(const dist::World& world, const Layout& layout = {}) const {
    JobOptions own = options;
    own.pipeline = layout.pipeline;
    own.schedule = layout.schedule;
    own.shard_optimizer = layout.sharded;
    return Job::Create(world, module::FromSequential(Net()), loss, MakeAdamW, own);
  }

  Outcome Run(const Layout& layout = {}) const {
    const int ranks = layout.pipeline * layout.replicas;
    return testing::RunJob(
        {.processes = ranks, .label = false}, [&](const dist::World& world) -> absl::Status {
          ABSL_ASSIGN_OR_RETURN(Job job, Create(world, layout));
          const auto hooks = std::make_shared<Hooks>();
          if (set_up) set_up(world, *hooks);
          ABSL_RETURN_IF_ERROR(job.AddCallback("hooks", hooks));
          if (plateau) {
            ABSL_RETURN_IF_ERROR(
                job.AddCallback("plateau", std::make_shared<ReduceOnPlateau>(*plateau)));
          }
          ABSL_RETURN_IF_ERROR(job.Run(TensorData(Points(0, kTraining)),
                                       validates ? TensorData(Points(100, kValidation)) : Data()));
          return job.Export(options.out / "model.pt");
        });
  }

  std::vector<json> Lines() const {
    std::vector<json> lines;
    std::ifstream file(options.out / "metrics.jsonl");
    for (std::string line; std::getline(file, line);) lines.push_back(json::parse(line));
    return lines;
  }

  std::set<std::string> Checkpoints() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(options.out / "checkpoints")) {
      names.insert(entry.path().filename());
    }
    return names;
  }

  dist::LossFunction loss = Classify;
  std::function<void(const dist::World&, Hooks&)> set_up;
  std::optional<PlateauOptions> plateau;
  bool validates = true;
  JobOptions options = {.partition = "uniform",
                        .batch = 11,
                        .microbatch = 2,
                        .out = NewFolder(),
                        .keep = 1,
                        .epochs = 4,
                        .compute_metrics = [](const Batch& all) {
                          return Metrics{{"auc", Auc(all.at("score"), all.at("label"))}};
                        }};
};

#define ASSERT_EXITS(run, code)                           \
  do {                                                    \
    const Outcome outcome = (run);                        \
    ASSERT_EQ(outcome.exit_code, code) << outcome.errors; \
  } while (false)

}  // namespace baton::loop::trial_testing

#endif  // BATON_LOOP_JOB_TRIAL_H_
