// A job's layouts, steps, validation and folder. Saving and resuming are in resume_test.cc.

#include "baton/loop/job/job.h"

#include <torch/optim/adam.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "baton/loop/job/scenario.h"
#include "baton/loop/tracker.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace baton::loop {
namespace {

using ::testing::ElementsAre;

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
  Scenario setup;
  setup.after_step = [&](const dist::World&, int64_t /*step*/) {
    TORCH_CHECK(!Tracker::Create({.folder = setup.options.out, .step = 1}).ok(), "not refused");
  };
  ASSERT_RUNS(setup.Run());
  std::filesystem::remove(setup.options.out / ".lock");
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

// Two ranks, each with some of the layers, that start from an edited copy of a finished run's
// weights.
Scenario FromEditedWeights(const std::function<void(Value& weights)>& edit) {
  Scenario setup;
  setup.options.steps = 1;
  EXPECT_EQ(setup.Run().exit_code, 0);
  setup.options.init = NewFolder() / "init.pt";
  // In a process of its own, since one that has started threads cannot fork ranks.
  const Outcome copied = testing::RunJob({.processes = 1}, [&](const dist::World&) {
    Value weights = *serialization::Open(setup.options.out / "checkpoints/step-1")->Find("model");
    edit(weights);
    return serialization::Save(weights, setup.options.init);
  });
  EXPECT_EQ(copied.exit_code, 0) << copied.errors;
  setup.options.out = NewFolder();
  setup.options.pipeline = 2;
  setup.options.partition = "uniform";
  setup.options.schedule = "1f1b";
  return setup;
}

TEST(JobTest, InitialWeightsThatNoRankTakesAreListedOrRefused) {
  Scenario setup = FromEditedWeights([](Value& weights) {
    for (const char* key : {"b.weight", "drop.bias", "z.weight"})
      weights.Set(key, at::ones({32, 32}));
  });
  const std::string listed = "a different one: 'b.weight', 'drop.bias', 'z.weight'\n";
  ExpectFails(setup.Run(2), listed, 0);
  setup.options.out = NewFolder();
  setup.options.strict_init = true;
  ExpectFails(setup.Run(2), listed);
}

TEST(JobTest, InitialWeightsMayHaveEitherNameOfATieOrBoth) {
  for (const bool both : {false, true}) {
    Scenario setup = FromEditedWeights([&](Value& weights) {
      for (const char* key : {"a.weight", "b.weight"}) weights.Set(key, at::full({32, 32}, 0.5));
      weights.RemoveIf([&](const Value& key, const Value&) { return !both && key == "a.weight"; });
    });
    setup.options.strict_init = true;
    setup.options.after_init = [](const module::NamedTensors& state) {
      return state["a.weight"].eq(0.5).all().item<bool>() ? absl::OkStatus()
                                                          : absl::InternalError("not loaded");
    };
    ASSERT_RUNS(setup.Run(2));
  }
  // A table of keys that knows only the first.
  Scenario setup = FromEditedWeights([](Value&) {});
  setup.options.init_keys.key = [](const std::string& name) {
    TORCH_CHECK(name != "b.weight");
    return name;
  };
  ASSERT_RUNS(setup.Run(2));
}

TEST(JobTest, ANewHeadKeepsItsInitialValuesOnRequest) {
  Scenario setup = FromEditedWeights([](Value& weights) {
    weights.Set("in.bias", at::full({32}, 7.0));
    weights.Set("out.weight", at::ones({3, 32}));
    weights.RemoveIf([](const Value& key, const Value&) { return key == "out.bias"; });
  });
  setup.options.strict_init = true;
  ExpectFails(setup.Run(2), "set JobOptions::partial_init");
  setup.options.partial_init = true;
  setup.options.after_init = [](const module::NamedTensors& state) {
    const bool loaded = !state.contains("in.bias") || state["in.bias"].eq(7).all().item<bool>();
    const bool kept = !state.contains("out.weight") || state["out.weight"].std().item<float>() > 0;
    return loaded && kept ? absl::OkStatus() : absl::InternalError("wrong weights");
  };
  ExpectFails(setup.Run(2), "another shape: 'out.bias', 'out.weight'\n", 0);
  setup.options.out = NewFolder();
  setup.options.after_init = nullptr;
  setup.options.init_keys.key = [](const std::string& name) { return "model." + name; };
  ExpectFails(setup.Run(2), "has none of the model's tensors");
}

TEST(JobTest, ValidationDataWithoutSamplesGetsAWarning) {
  Scenario setup;
  setup.options.valid_batches = setup.batches;
  ExpectFails(setup.Run(), "valid_batches is never evaluated", 0);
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
