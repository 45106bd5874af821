// For the job's tests: a small model with its data and options, run as real processes.
#ifndef BATON_LOOP_JOB_SCENARIO_H_
#define BATON_LOOP_JOB_SCENARIO_H_

#include <torch/data/datasets/base.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"
#include "baton/kernels/adamw.h"
#include "baton/loop/job/job.h"

namespace baton::loop {

using ::baton::testing::NewFolder;
using ::baton::testing::Outcome;
using serialization::Value;
using ::testing::HasSubstr;
using Optimizer = std::unique_ptr<torch::optim::Optimizer>;

struct Waves : torch::data::datasets::Dataset<Waves> {
  torch::data::Example<> get(size_t index) override {
    const at::Tensor x = (at::arange(8.0) * static_cast<double>(index)).sin();
    return {x, x.flip(0)};
  }
  std::optional<size_t> size() const override { return 23; }
};

struct Counter : serialization::Stateful {
  absl::StatusOr<Value> SaveState() const override { return Value::Dict({{7, count}}); }
  absl::Status LoadState(const Value& state) override {
    count = state.Find(7)->as_int();
    return absl::OkStatus();
  }
  int64_t count = 0;
};

// Subtracts a mean that its forward pass updates, and has a child that is never to train.
struct Extra : torch::nn::Module {
  Extra() { drop->eval(); }
  at::Tensor forward(const at::Tensor& x) {
    if (is_training() && follows) mean.lerp_(x.detach().mean(0), 0.5);
    return drop(x - mean.clone());
  }
  bool follows = false;
  at::Tensor mean = register_buffer("mean", at::zeros(8));
  torch::nn::Dropout drop = register_module("drop", torch::nn::Dropout(0.5));
};

// A job to run, whose fields each test changes.
struct Scenario {
  Outcome Run(int ranks = 1) const {
    return testing::RunJob({.processes = ranks, .label = false}, [this](const dist::World& world) {
      module::Layers layers;
      layers.Add("in", [&] { return torch::nn::Linear(8, width); });
      if (batch_norm) layers.Add("norm", [&] { return torch::nn::BatchNorm1d(width); });
      layers.Add("a", [&] {
        torch::nn::Linear linear(width, width);
        for (const at::Tensor& parameter : linear->parameters()) parameter.requires_grad_(a_trains);
        return linear;
      });
      layers.Add("drop", [] { return torch::nn::Dropout(0.2); });
      layers.Add("b", [&] { return torch::nn::Linear(width, width); });
      layers.Add("out", [&] { return torch::nn::Linear(width, 8); });
      layers.Tie("a.weight", "b.weight");
      if (last_layer) layers.Add("last", last_layer);
      const auto loss = [](const module::Values& out) {
        if (out.named.contains("ignored")) return dist::Loss{out.positional[0].sum() * 0, 0};
        return dist::Loss{(out.positional[0] - out.named.at("target")).square().sum(),
                          static_cast<double>(out.positional[0].size(0))};
      };
      Counter steps;
      JobOptions own = options;
      absl::StatusOr<Job> job;
      own.state["steps"] = &steps;
      own.callbacks.emplace_back([&](const StepReport& report) {
        if (after_step) after_step(world, report.step);
        for (const auto& item : job->pipeline()->stack().parameters()) {
          if (with_parameter) with_parameter(item.key(), item.value(), report.step);
        }
        return ++steps.count == report.step ? absl::OkStatus()
                                            : absl::InternalError("state was lost");
      });
      job = Job::Create(world, layers, loss, make_optimizer, own);
      return job.ok() ? job->Run(batches) : job.status();
    });
  }

  std::vector<double> Column(const char* name) const {
    std::vector<double> column;
    std::ifstream file(options.out / "metrics.jsonl");
    for (std::string line; std::getline(file, line);) {
      column.push_back(nlohmann::json::parse(line).value(name, -1.0));
    }
    return column;
  }

  std::set<std::string> Checkpoints() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(options.out / "checkpoints")) {
      names.insert(entry.path().filename());
    }
    return names;
  }

  int64_t width = 32;
  bool batch_norm = false;
  bool a_trains = true;
  std::function<std::shared_ptr<Extra>()> last_layer;
  Batches batches = DatasetBatches(Waves(), 5);
  OptimizerFactory make_optimizer = [](const module::NamedTensors& parameters) -> Optimizer {
    return std::make_unique<kernels::AdamW>(parameters.values());
  };
  std::function<void(const dist::World&, int64_t step)> after_step;
  std::function<void(const std::string& name, const at::Tensor&, int64_t step)> with_parameter;
  JobOptions options = {.steps = 10,
                        .batch = 8,
                        .microbatch = 3,
                        .rate = CosineRate(0.01, 2, 10),
                        .clip = 1,
                        .out = NewFolder()};
};

#define ASSERT_RUNS(outcome_expression)                \
  do {                                                 \
    const Outcome outcome = (outcome_expression);      \
    ASSERT_EQ(outcome.exit_code, 0) << outcome.errors; \
  } while (false)

inline void ExpectFails(const Outcome& outcome, const std::string& text, int exit_code = 1) {
  EXPECT_EQ(outcome.exit_code, exit_code);
  EXPECT_THAT(outcome.errors, HasSubstr(text));
}

inline void ExpectSameRun(const Scenario& got, const Scenario& want) {
  for (const char* name : {"step", "loss", "grad_norm"}) {
    const auto expected = want.Column(name);
    ASSERT_EQ(got.Column(name).size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_NEAR(got.Column(name)[i] / expected[i], 1, 1e-4);
  }
}

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_SCENARIO_H_
