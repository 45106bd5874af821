// Callbacks that steer a job, log, keep state or fail, on every layout.
#include <cmath>
#include <fstream>

#include "baton/loop/job/trial.h"

namespace baton::loop::trial_testing {
namespace {

using ::baton::testing::OnRanks;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(SteeringTest, OneRanksCallbackSteersThemAll) {
  std::vector<json> first;
  for (const Layout& layout : kLayouts) {
    Trial trial;
    trial.options.keep = 9;
    trial.set_up = [](const dist::World& world, Hooks& hooks) {
      if (world.rank() != world.size() - 1) return;
      hooks.update = [](Job& job) {
        return job.step() == 1 ? job.SetTrainable("", false) : absl::OkStatus();
      };
      hooks.step = [](Job& job) -> absl::Status {
        if (job.step() == 2) ABSL_RETURN_IF_ERROR(job.SetTrainable("0", true));
        if (job.step() == 3) ABSL_RETURN_IF_ERROR(job.SetLearningRateScale(0.25));
        if (job.step() == 3) job.RequestSave();
        if (job.step() == 5) job.Stop();
        return job.Log("misses", 1 - job.metrics().at("accuracy"));
      };
    };
    ASSERT_EXITS(trial.Run(layout), 0);
    EXPECT_THAT(trial.Run().errors, HasSubstr("already finished, at step 5"));
    EXPECT_THAT(trial.Checkpoints(), ElementsAre("step-3", "step-5"));
    EXPECT_TRUE(trial.Lines()[4].contains("valid_loss"));
    trial.options.epochs = 5;
    ASSERT_EXITS(trial.Run({2, 1}), 0);

    const std::vector<json> lines = trial.Lines();
    ASSERT_EQ(lines.size(), 10);
    if (first.empty()) first = lines;
    for (int i = 0; i < 10; ++i) {
      EXPECT_EQ(lines[i]["lr"], i < 3 ? kRate : kRate / 4);
      EXPECT_EQ(lines[i]["misses"], 1 - lines[i]["accuracy"].get<double>());
      EXPECT_NEAR(lines[i]["loss"], first[i]["loss"], 1e-5);
    }
    // Only layer 0 has trained since the first update.
    OnRanks(1, [&](const dist::World&) {
      ASSERT_OK_AND_ASSIGN(const Value last,
                           serialization::Open(trial.options.out / "checkpoints/step-10"));
      for (const auto& [name, updates] : {std::pair{"0.bias", 9}, {"4.weight", 1}}) {
        const Value* count = last.FindPath({"optimizer", "state", name, "step"});
        EXPECT_EQ(count->tensor().Materialize()->item<int>(), updates) << name;
      }
    });
  }
}

TEST(SteeringTest, AFailingCallbackEndsAllRanksAndLeavesTheCheckpointSound) {
  for (const auto hook :
       {&Hooks::update, &Hooks::step, &Hooks::validation, &Hooks::save, &Hooks::end}) {
    Trial trial;
    trial.options.save_every = 1;
    trial.set_up = [&](const dist::World& world, Hooks& hooks) {
      hooks.*hook = [&](Job& job) {
        TORCH_CHECK(world.rank() == 0 || job.step() < 3, "no luck");
        return absl::OkStatus();
      };
    };
    const Outcome outcome = trial.Run({2, 1});
    EXPECT_EQ(outcome.exit_code, 1);
    EXPECT_THAT(outcome.errors, HasSubstr("of the callback 'hooks' on rank 1: no luck"));
    trial.set_up = nullptr;
    const Outcome resumed = trial.Run();
    EXPECT_EQ(resumed.exit_code, 0);
    EXPECT_THAT(resumed.errors, AllOf(::testing::ContainsRegex("(after|at) step [2-8]"),
                                      Not(HasSubstr("damaged"))));
    EXPECT_EQ(trial.Lines().size(), 8);
  }
}

TEST(SteeringTest, AfterSaveLogsToItsStepWhenTrainingWaitsForSaves) {
  Trial trial;
  trial.options.auto_layout.emplace();
  trial.options.save_every = 1;
  trial.options.epochs = 1;
  ASSERT_EXITS(trial.Run(), 0);
  // A resume follows the stored plan, which here is made that of a tight memory cap.
  const fs::path file = trial.options.out / "plan.json";
  json plan = json::parse(std::ifstream(file));
  plan["chosen"]["saves_in_background"] = false;
  std::ofstream(file) << plan;
  trial.options.epochs = 3;
  trial.set_up = [](const dist::World&, Hooks& hooks) {
    hooks.save = [](Job& job) { return job.Log("saved", static_cast<double>(job.step())); };
  };
  ASSERT_EXITS(trial.Run(), 0);
  std::vector<int> steps;
  for (const json& line : trial.Lines()) {
    if (!line.contains("saved")) continue;
    EXPECT_EQ(line["saved"], line["step"]);
    steps.push_back(line["step"]);
  }
  EXPECT_THAT(steps, ElementsAre(3, 4, 5, 6));
}

TEST(SteeringTest, StateFollowsItsParameterAndCallbacksSeeTheTrueGradients) {
  Trial trial;
  trial.options.clip = 0.3;
  trial.set_up = [](const dist::World&, Hooks& hooks) {
    hooks.update = [](Job& job) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const auto squares,
                            job.ParameterState("squares", [](const at::Tensor&) {
                              return at::zeros({}, at::kDouble);
                            }));
      for (const auto& item : job.pipeline()->stack().parameters()) {
        squares[item.key()].add_(item->grad().square().sum());
      }
      return absl::OkStatus();
    };
  };
  for (const Layout& layout : kLayouts) {
    ASSERT_EXITS(trial.Run(layout), 0);
    trial.options.epochs += 1;
  }
  double wanted = 0;
  for (const json& line : trial.Lines())
    wanted += std::pow(std::min(line["grad_norm"].get<double>(), 0.3), 2);
  OnRanks(1, [&](const dist::World&) {
    ASSERT_OK_AND_ASSIGN(const Value last,
                         serialization::Open(trial.options.out / "checkpoints/step-14"));
    double got = 0;
    for (const auto& named : Flatten(*last.FindPath({"parameter_state", "squares"}))) {
      got += named.tensor.Materialize()->item<double>();
    }
    EXPECT_NEAR(got / wanted, 1, 1e-4);
  });
}

}  // namespace
}  // namespace baton::loop::trial_testing
