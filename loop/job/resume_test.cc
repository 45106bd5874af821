// A job's stopping, saving and resuming.

#include <sys/resource.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>

#include <csignal>
#include <fstream>

#include "baton/loop/job/scenario.h"
#include "baton/loop/signals.h"
#include "baton/serialization/save.h"
#include "baton/tools/testing/device_under_test.h"

namespace baton::loop {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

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
    if (step != 5) return;
    // The launcher's copy of the signal may come after the job has ended.
    static const StopSignals outlives_the_job;
    raise(SIGINT);
    if (world.rank() == 0) kill(getppid(), SIGINT);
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

TEST(JobTest, SavesAFrozenMaskAndRefusesASparseBufferEarly) {
  if (testing::DeviceUnderTest().is_privateuseone()) GTEST_SKIP() << "it has no sparse tensors";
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

TEST(JobTest, ACheckpointOfALaterFormatIsLeftAlone) {
  const Scenario setup;
  ASSERT_RUNS(setup.Run());
  const Value later = Value::Dict({{"baton", Value::Dict({{"format_version", 3}})}});
  ASSERT_OK(serialization::Save(later, setup.options.out / "checkpoints/step-11",
                                {.format = serialization::Format::kDcp}));
  ExpectFails(setup.Run(), "has format version 3, and needs a newer release");
  EXPECT_THAT(setup.Checkpoints(), ElementsAre("step-10", "step-11"));
}

TEST(JobTest, ANewerSettingCountsOnceACheckpointHasIt) {
  Scenario setup;
  ASSERT_RUNS(setup.Run());
  setup.options.steps = 11;
  setup.options.settings = {{"epsilon", "0.1"}};
  ExpectFails(setup.Run(), "epsilon was not set");
  setup.options.newer_settings = {"epsilon"};
  ExpectFails(setup.Run(), "did not record its epsilon", 0);
  setup.options.settings = {{"epsilon", "0.2"}};
  ExpectFails(setup.Run(), "epsilon was 0.1 and is now 0.2");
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

}  // namespace
}  // namespace baton::loop
