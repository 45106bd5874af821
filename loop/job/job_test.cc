#include "baton/loop/job/job.h"

#include <sys/resource.h>
#include <torch/data/datasets/base.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"
#include "baton/kernels/adamw.h"
#include "baton/loop/tracker.h"

namespace baton::loop {
namespace {

namespace fs = std::filesystem;
using ::baton::testing::NewFolder;
using ::baton::testing::Outcome;
using serialization::Value;
using ::testing::ElementsAre;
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
    for (const auto& entry : fs::directory_iterator(options.out / "checkpoints")) {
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

void ExpectFails(const Outcome& outcome, const std::string& text, int exit_code = 1) {
  EXPECT_EQ(outcome.exit_code, exit_code);
  EXPECT_THAT(outcome.errors, HasSubstr(text));
}

void ExpectSameRun(const Scenario& got, const Scenario& want) {
  for (const char* name : {"step", "loss", "grad_norm"}) {
    const auto expected = want.Column(name);
    ASSERT_EQ(got.Column(name).size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_NEAR(got.Column(name)[i] / expected[i], 1, 1e-4);
  }
}

TEST(JobTest, ASignalStopsAllRanksAndTheResumeIsBitIdentical) {
  Scenario unbroken;
  unbroken.batch_norm = true;
  unbroken.options.pipeline = 2;
  unbroken.options.schedule = "zb_h1";
  unbroken.options.partition = "uniform";
  Scenario broken = unbroken;
  broken.options.out = NewFolder();
  ASSERT_RUNS(unbroken.Run(4));

  // First to one rank alone; then as a terminal sends it, to every rank and the launcher.
  broken.after_step = [](const dist::World& world, int64_t step) {
    if (step == 2 && world.rank() == 3) raise(SIGTERM);
    if (step == 5) raise(SIGINT);
    if (step == 5 && world.rank() == 0) kill(getppid(), SIGINT);
  };
  ExpectFails(broken.Run(4), "stopped after step 3", 143);
  ExpectFails(broken.Run(4), "stopped after step 6", 130);
  ASSERT_RUNS(broken.Run(4));
  EXPECT_EQ(broken.Column("loss"), unbroken.Column("loss"));
  EXPECT_THAT(broken.Checkpoints(), ElementsAre("step-10", "step-6"));
  ExpectFails(broken.Run(4), "already finished", 0);
}

TEST(JobTest, ResumesOnAnyLayoutWithAnyOptimizer) {
  const std::vector<OptimizerFactory> factories = {
      Scenario().make_optimizer,
      [](const auto& p) -> Optimizer {
        return std::make_unique<torch::optim::SGD>(p.values(),
                                                   torch::optim::SGDOptions(1).momentum(0.9));
      },
      [](const auto& p) -> Optimizer { return std::make_unique<torch::optim::Adam>(p.values()); }};
  for (const OptimizerFactory& factory : factories) {
    Scenario alone{.make_optimizer = factory};
    ASSERT_RUNS(alone.Run());
    Scenario moving{.make_optimizer = factory};
    JobOptions& o = moving.options;
    using Leg = std::tuple<int, int, int, const char*, bool, const char*>;
    for (const auto& [steps, pipeline, replicas, schedule, sharded, recompute] :
         {Leg(2, 2, 2, "auto", true, "none"), Leg(4, 1, 4, "auto", true, "full"),
          Leg(7, 2, 2, "zb_v", false, "selective"), Leg(10, 3, 1, "gpipe", true, "auto")}) {
      o.steps = steps;
      o.pipeline = pipeline;
      o.schedule = schedule;
      o.shard_optimizer = sharded;
      o.recompute = recompute;
      o.memory_budget = o.recompute == "auto" ? 1 << 20 : 0;
      ASSERT_RUNS(moving.Run(pipeline * replicas));
    }
    ExpectSameRun(moving, alone);
  }
}

TEST(JobTest, WhatACallbackFreezesOrUnfreezesIsSavedAndResumes) {
  Scenario alone;
  alone.a_trains = false;
  // "a.weight" is tied. "in.weight" rests for a while, and then needs its optimizer state again.
  alone.with_parameter = [](const std::string& name, const at::Tensor& parameter, int64_t step) {
    if (name.starts_with("a.") && step == 2) parameter.requires_grad_(true);
    if (name == "in.weight" && (step == 3 || step == 8)) parameter.requires_grad_(step == 8);
    if (name == "a.bias" && step == 6) parameter.requires_grad_(false);
  };
  Scenario moving = alone;
  Scenario watched = alone;
  moving.options.out = NewFolder();
  watched.options.out = NewFolder();
  ASSERT_RUNS(alone.Run());

  std::map<std::string, std::pair<at::Tensor, bool>> last;
  watched.with_parameter = [&](const std::string& name, const at::Tensor& parameter, int64_t step) {
    if (last.contains(name)) {
      TORCH_CHECK(last[name].first.equal(parameter) != last[name].second, name, " at step ", step);
    }
    alone.with_parameter(name, parameter, step);
    last[name] = {parameter.detach().clone(), parameter.requires_grad()};
  };
  ASSERT_RUNS(watched.Run());

  JobOptions& o = moving.options;
  o.save_frozen = false;
  o.partition = "uniform";
  using Leg = std::tuple<int, int, int, bool>;
  for (const auto& [steps, pipeline, replicas, sharded] :
       {Leg(2, 1, 2, true), Leg(4, 2, 2, false), Leg(7, 2, 2, true), Leg(10, 1, 1, false)}) {
    o.steps = steps;
    o.pipeline = pipeline;
    o.shard_optimizer = sharded;
    ASSERT_RUNS(moving.Run(pipeline * replicas));
  }
  ExpectSameRun(moving, alone);
}

TEST(JobTest, ResumesWithAnExpandedBuffer) {
  Scenario unbroken;
  unbroken.last_layer = [] {
    auto layer = std::make_shared<Extra>();
    layer->mean = layer->register_buffer("wide", at::ones(1).expand(8));
    return layer;
  };
  Scenario broken = unbroken;
  broken.options.out = NewFolder();
  ASSERT_RUNS(unbroken.Run(2));
  broken.options.steps = 4;
  ASSERT_RUNS(broken.Run(2));
  broken.options.steps = 10;
  broken.last_layer = [] {
    auto layer = std::make_shared<Extra>();
    layer->mean = layer->register_buffer("wide", at::zeros(1).expand(8));
    return layer;
  };
  ASSERT_RUNS(broken.Run(2));
  EXPECT_EQ(broken.Column("loss"), unbroken.Column("loss"));
}

TEST(JobTest, ACacheThatCannotBeWrittenIsOnlyAWarning) {
  Scenario setup;
  setup.options.pipeline = 2;
  setup.options.settings = {{"model", "small"}};
  setup.batches = [inner = setup.batches](int64_t step, int64_t begin, int64_t end) {
    setenv("BATON_CACHE", "/dev/null", /*replace=*/1);  // Only in the rank's own process.
    return inner(step, begin, end);
  };
  ExpectFails(setup.Run(2), "timings are not cached", 0);
}

TEST(JobTest, ATrackerSparesAJobsMetrics) {
  const Scenario setup;
  ASSERT_RUNS(setup.Run());
  EXPECT_THAT(Tracker::Create({.folder = setup.options.out}), testing::Fails("a job's folder"));
  EXPECT_THAT(Tracker::Create({.folder = setup.options.out, .step = 9}), testing::Fails("erase"));
  EXPECT_OK(Tracker::Create({.folder = setup.options.out, .step = 10}));
  EXPECT_EQ(setup.Column("step").size(), 10);
}

TEST(JobTest, RandomDataAndLayerwiseRatesAreTheSameOnAnyLayout) {
  Scenario alone;
  alone.batches = [](int64_t /*step*/, int64_t begin, int64_t end) -> Batch {
    const at::Tensor x = at::randn({end - begin, 8});
    return {{"input", x}, {"target", x.flip(1)}};
  };
  alone.make_optimizer = [](const module::NamedTensors& parameters) -> Optimizer {
    std::vector<torch::optim::OptimizerParamGroup> groups;
    for (const auto& item : parameters) {
      const double rate = item.key().starts_with("in.") ? 0.1 : 1;
      groups.emplace_back(std::vector{item.value()},
                          std::make_unique<torch::optim::AdamOptions>(rate));
    }
    return std::make_unique<torch::optim::Adam>(groups);
  };
  Scenario spread = alone;
  spread.options.out = NewFolder();
  spread.options.pipeline = 2;
  spread.options.shard_optimizer = true;
  ASSERT_RUNS(alone.Run());
  ASSERT_RUNS(spread.Run(4));
  ExpectSameRun(spread, alone);
}

TEST(JobTest, ReplicasResumeWithTheBuffersThatTheyHad) {
  Scenario unbroken;
  unbroken.last_layer = [] {
    auto layer = std::make_shared<Extra>();
    layer->follows = true;
    return layer;
  };
  Scenario broken = unbroken;
  broken.options.out = NewFolder();
  ASSERT_RUNS(unbroken.Run(2));
  for (const int steps : {4, 10}) {
    broken.options.steps = steps;
    ASSERT_RUNS(broken.Run(2));
  }
  EXPECT_EQ(broken.Column("loss"), unbroken.Column("loss"));
}

TEST(JobTest, ValidationChangesNoLossAndFailsEarly) {
  Scenario plain;
  plain.last_layer = [] { return std::make_shared<Extra>(); };
  Scenario validated = plain;
  validated.options.out = NewFolder();
  validated.options.valid_samples = 23;
  validated.options.valid_every = 2;
  validated.options.valid_batches = [](int64_t /*step*/, int64_t begin, int64_t end) -> Batch {
    TORCH_CHECK(end < 23, "no such sample");
    return {{"input", at::ones({end - begin, 8})}, {"target", at::ones({end - begin, 8})}};
  };
  validated.after_step = [](const dist::World&, int64_t) { std::cerr << "trained\n"; };
  const Outcome failed = validated.Run();
  ExpectFails(failed, "validation: no such sample");
  EXPECT_THAT(failed.errors, ::testing::Not(HasSubstr("trained")));

  validated.options.valid_samples = 22;
  ASSERT_RUNS(validated.Run());
  ASSERT_RUNS(plain.Run());
  EXPECT_EQ(validated.Column("loss"), plain.Column("loss"));
}

TEST(JobTest, SavesAFrozenMaskAndRefusesASparseBufferEarly) {
  Scenario setup;
  setup.last_layer = [] {
    auto layer = std::make_shared<Extra>();
    layer->register_buffer("graph", at::eye(2).to_sparse());
    return layer;
  };
  ExpectFails(setup.Run(), "'last.graph' is not dense");
  EXPECT_THAT(setup.Column("step"), ElementsAre());
  setup.last_layer = [] {
    auto layer = std::make_shared<Extra>();
    layer->register_parameter("mask", at::full(2, -INFINITY), /*requires_grad=*/false);
    return layer;
  };
  ASSERT_RUNS(setup.Run());
  EXPECT_THAT(setup.Checkpoints(), ElementsAre("step-10"));
}

TEST(JobTest, EndsAfterItsSamplesThoughTheBatchChanges) {
  Scenario setup;
  setup.options.samples = 11;
  setup.options.rate = [](int64_t step) { return static_cast<double>(step) / 1024; };
  setup.options.count_input_tokens = [](int64_t begin, int64_t end) { return 100 * begin + end; };
  ASSERT_RUNS(setup.Run(2));
  setup.options.samples = 23;
  setup.options.batch = 5;
  ASSERT_RUNS(setup.Run());
  ASSERT_RUNS(setup.Run());
  EXPECT_THAT(setup.Column("tokens"), ElementsAre(8, 3, 5, 5, 2));
  EXPECT_THAT(setup.Column("input_tokens"), ElementsAre(8, 811, 1116, 1621, 2123));
  // 16, 21 and 23 samples are 4, 5 and 5 batches of the new size.
  EXPECT_THAT(setup.Column("lr"),
              ElementsAre(1. / 1024, 2. / 1024, 4. / 1024, 5. / 1024, 5. / 1024));
}

TEST(JobTest, FrozenWeightsThatAreNotSavedAreSetAgainOnAResume) {
  Scenario unbroken;
  unbroken.last_layer = [] {
    auto layer = std::make_shared<Extra>();
    layer->mean = layer->register_parameter("shift", at::zeros(8), /*requires_grad=*/false);
    return layer;
  };
  unbroken.options.save_frozen = false;
  unbroken.options.after_init = [](const module::NamedTensors& state) {
    state["last.shift"].fill_(3);
    return absl::OkStatus();
  };
  Scenario broken = unbroken;
  broken.options.out = NewFolder();
  ASSERT_RUNS(unbroken.Run());
  for (const int steps : {4, 10}) {
    broken.options.steps = steps;
    ASSERT_RUNS(broken.Run());
  }
  EXPECT_EQ(broken.Column("loss"), unbroken.Column("loss"));
}

TEST(JobTest, DataOfNoWeightGivesNoUpdateAndNoValidationLoss) {
  const auto ignoring = [](const Batches& batches, int64_t from_step) -> Batches {
    return [=](int64_t step, int64_t begin, int64_t end) {
      Batch batch = batches(step, begin, end);
      if (step >= from_step) batch["ignored"] = at::zeros(end - begin);
      return batch;
    };
  };
  Scenario job;
  job.options.steps = 3;
  job.options.valid_batches = job.batches;
  job.options.valid_samples = 4;
  job.options.valid_every = 1;
  job.batches = ignoring(job.batches, 3);
  ASSERT_RUNS(job.Run(2));
  const std::vector<double> losses = job.Column("valid_loss");
  EXPECT_NE(losses.at(1), losses.at(0));
  EXPECT_EQ(losses.at(2), losses.at(1));

  job.options.steps = 4;
  job.options.valid_batches = ignoring(job.options.valid_batches, 0);
  EXPECT_THAT(job.Run().errors, HasSubstr("no label that counts"));
  EXPECT_EQ(job.Column("valid_loss").at(3), -1);

  job.options.steps = 5;
  job.options.valid_samples = 0;
  EXPECT_THAT(job.Run().errors, HasSubstr("valid_batches is never evaluated"));
}

TEST(JobTest, ACheckpointThatCannotBeReadIsNotSetAside) {
  Scenario setup;
  setup.options.save_every = 4;
  ASSERT_RUNS(setup.Run());
  for (const auto& entry : fs::directory_iterator(setup.options.out / "checkpoints/step-10")) {
    if (entry.path().extension() != ".distcp") continue;
    // Unlike missing permissions, a link to itself stops root too.
    fs::remove(entry.path());
    fs::create_symlink(entry.path().filename(), entry.path());
    break;
  }
  ExpectFails(setup.Run(), "Too many levels of symbolic links");
  EXPECT_THAT(setup.Checkpoints(), ElementsAre("step-10", "step-8"));
}

TEST(JobTest, ADamagedNewestCheckpointIsSetAside) {
  Scenario setup;
  setup.options.save_every = 4;
  ASSERT_RUNS(setup.Run());
  const auto losses = setup.Column("loss");
  const auto damage = [&](const char* step) {
    for (const auto& entry : fs::directory_iterator(setup.options.out / "checkpoints" / step)) {
      if (entry.path().extension() != ".distcp") continue;
      std::fstream(entry.path()).seekp(2000) << std::string(3000, 'x');
    }
  };
  damage("step-10");
  ExpectFails(setup.Run(), "the checkpoint of step 10 is damaged", 0);
  EXPECT_EQ(setup.Column("loss"), losses);

  damage("step-10");
  damage("step-8");
  ExpectFails(setup.Run(), "every checkpoint");
  EXPECT_THAT(setup.Checkpoints(), ElementsAre("damaged-10", "step-10", "step-8"));
  EXPECT_EQ(setup.Column("loss"), losses);
}

TEST(JobTest, AFullDiskKeepsTheLastGoodState) {
  Scenario setup;
  setup.options.save_every = 4;
  setup.options.keep = 1;
  setup.options.verbose = false;
  setup.after_step = [](const dist::World& world, int64_t step) {
    const rlimit small = {4000, 4000};
    std::signal(SIGXFSZ, SIG_IGN);
    if (step == 8 && world.rank() == 1) setrlimit(RLIMIT_FSIZE, &small);
  };
  const Outcome outcome = setup.Run(2);
  ExpectFails(outcome, "cannot save step ");
  ExpectFails(outcome, "File too large");
  EXPECT_TRUE(setup.Checkpoints().contains("step-4"));
  setup.after_step = nullptr;
  ASSERT_RUNS(setup.Run(2));
  EXPECT_THAT(setup.Checkpoints(), ElementsAre("step-10"));
  EXPECT_EQ(setup.Column("step").size(), 10);
}

TEST(JobTest, WhatIsNotFiniteIsNeverSaved) {
  Scenario poisoned;
  poisoned.options.save_every = 1;
  poisoned.batches = [good = poisoned.batches](int64_t step, int64_t begin, int64_t end) {
    Batch batch = good(step, begin, end);
    if (step == 4) batch["input"].fill_(NAN);
    return batch;
  };
  ExpectFails(poisoned.Run(2), "step 4 is not finite");
  EXPECT_THAT(poisoned.Checkpoints(), ElementsAre("step-2", "step-3"));

  Scenario overflowing;
  overflowing.options.steps = 1;
  overflowing.options.rate = ConstantRate(1e300);
  EXPECT_EQ(overflowing.Run().exit_code, 1);
  EXPECT_THAT(overflowing.Checkpoints(), ElementsAre());
}

TEST(JobTest, AResumeSaysWhatDiffers) {
  Scenario setup;
  setup.options.settings = {{"data", "caf\xe9"}};
  ASSERT_RUNS(setup.Run());
  setup.options.steps = 12;
  Scenario other = setup;
  other.options.settings["data"] = "tea";
  other.options.seed = 1;
  ExpectFails(other.Run(2), "and is now tea; seed was 0 and is now 1");
  other = setup;
  other.width = 16;
  ExpectFails(other.Run(), "it holds another model");
  other = setup;
  other.make_optimizer = [](const auto& p) -> Optimizer {
    return std::make_unique<torch::optim::SGD>(p.values(), 1);
  };
  ExpectFails(other.Run(), "the optimizer was AdamW and is now SGD");
  other.make_optimizer = [](const auto& p) -> Optimizer {
    return std::make_unique<torch::optim::Adam>(p.values());
  };
  ExpectFails(other.Run(), "the optimizer was AdamW and is now Adam");
  EXPECT_EQ(setup.Column("step").size(), 10);
}

TEST(JobTest, ASecondJobOnTheFolderIsRefused) {
  const Scenario setup;
  testing::OnRanks(1, [&](const dist::World& world) {
    const auto create = [&] {
      return Job::Create(
          world, module::Layers().Add("", [] { return torch::nn::Linear(1, 1); }),
          [](const auto&) { return dist::Loss(); }, setup.make_optimizer, setup.options);
    };
    const auto first = create();
    EXPECT_OK(first);
    EXPECT_THAT(create(), testing::Fails("another job is using"));
  });
}

TEST(JobTest, ValidatesAndTraces) {
  Scenario setup;
  setup.options.pipeline = 2;
  setup.options.valid_batches = DatasetBatches(Waves());
  setup.options.valid_samples = 23;
  setup.options.valid_every = 4;
  setup.options.trace = true;
  ASSERT_RUNS(setup.Run(2));
  const auto valid = setup.Column("valid_loss");
  EXPECT_EQ(std::ranges::count(valid, -1), 7);
  EXPECT_LT(valid[9], valid[3]);
  const std::string trace =
      nlohmann::json::parse(std::ifstream(setup.options.out / "trace.json")).dump();
  EXPECT_THAT(trace, HasSubstr("1F2"));
}

TEST(JobTest, LayoutsThatCannotWork) {
  Scenario setup;
  setup.options.recompute = "auto";
  setup.options.memory_budget = 10;
  ExpectFails(setup.Run(), "the least that does is");
  setup = Scenario();
  setup.options.partition = "2,2";
  ExpectFails(setup.Run(), "5", 2);
  setup.options.partition = "even";
  ExpectFails(setup.Run(), "partition is 'even'", 2);
}

}  // namespace
}  // namespace baton::loop
