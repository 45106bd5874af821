// A loop of the user's own, which steps, saves, restores and exports a job.
#include <ATen/ops/randint.h>

#include "baton/loop/job/trial.h"

namespace baton::loop::trial_testing {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::OnRanks;
using ::testing::ElementsAre;

TEST(SteeringTest, ALoopOfOnesOwnTrainsSavesAndGoesBack) {
  Trial whole;
  ASSERT_EXITS(whole.Run(), 0);
  const std::vector<json> wanted = whole.Lines();
  for (const Layout& layout : kLayouts) {
    Trial trial;
    trial.options.keep = 9;
    OnRanks(layout.pipeline * layout.replicas, [&](const dist::World& world) {
      ASSERT_OK_AND_ASSIGN(Job job, trial.Create(world, layout));
      EXPECT_THAT(job.Step(), Fails("before the model was built"));
      ASSERT_OK(job.Start(TensorData(Points(0, kTraining))));
      const auto train_to = [&](int64_t last) {
        while (job.step() < last) {
          ASSERT_OK_AND_ASSIGN(const StepReport report, job.Step(Points(job.samples() % 22, 11)));
          EXPECT_NEAR(report.loss, wanted[report.step - 1]["loss"], 1e-5);
          ASSERT_OK(job.Save());
        }
      };
      const Batch valid = Points(100, kValidation);
      const auto expect_weights_of = [&](int64_t step) {
        ASSERT_OK_AND_ASSIGN(const Evaluation evaluation, job.Evaluate(TensorData(valid)));
        EXPECT_NEAR(*evaluation.loss, wanted[step - 1]["valid_loss"], 1e-5);
        ASSERT_OK_AND_ASSIGN(const module::Values out, job.Predict(valid));
        EXPECT_TRUE(out.positional[0].cpu().softmax(1).select(1, 1).allclose(
            evaluation.predictions.at("score"), 1e-4));
      };
      train_to(4);
      expect_weights_of(4);
      EXPECT_THAT(job.Step({{"label", at::ones(3)}}), Fails("no tensor named 'input'"));
      EXPECT_THAT(job.Restore(7), Fails("only of [4, 3, 2, 1]"));
      EXPECT_THAT(job.SetTrainable("5", false), Fails("no parameter in '5'"));
      EXPECT_THAT(job.Log("loss", 1), Fails("logs it itself"));
      ASSERT_OK(job.Save());
      ASSERT_OK(job.Restore(2));
      expect_weights_of(2);
      if (world.rank() == 0) {
        EXPECT_EQ(job.checkpoint().filename(), "step-4");
      }
      train_to(3);
      ASSERT_OK(job.Finish());
      EXPECT_THAT(job.Step(), Fails("after Finish"));
    });
    EXPECT_THAT(trial.Checkpoints(), ElementsAre("step-1", "step-2", "step-3"));
    EXPECT_EQ(trial.Lines().size(), 3);
  }
}

TEST(SteeringTest, WhatALoopOrACallbackDrawsIsTheSameOnEveryRankAndAfterAResume) {
  const auto draw = [] { return at::randint(1000, {}).item<int64_t>(); };
  const auto train = [&](const Trial& trial, const Layout& layout, int64_t last) {
    OnRanks(layout.pipeline * layout.replicas, [&](const dist::World& world) {
      ASSERT_OK_AND_ASSIGN(Job job, trial.Create(world, layout));
      const auto hooks = std::make_shared<Hooks>();
      hooks->update = [&](Job& it) {
        for (const auto& item : it.pipeline()->stack().parameters()) {
          if (item.key() == "4.bias") item->mutable_grad()[0].add_(draw());
        }
        return absl::OkStatus();
      };
      ASSERT_OK(job.AddCallback("noise", hooks));
      const Data validation = TensorData(Points(100, kValidation));
      ASSERT_OK(job.Start(TensorData(Points(0, kTraining)), validation));
      while (job.step() < last) {
        ASSERT_OK(job.Step(Points(draw(), 11)));
        ASSERT_OK(job.Evaluate(validation));
        ASSERT_OK(job.Predict(Points(0, 2)));
        ASSERT_OK(job.Save());
      }
      ASSERT_OK(job.Finish());
    });
  };
  const Trial whole, broken;
  train(whole, {}, 6);
  train(broken, {2, 2}, 3);
  train(broken, {2, 1}, 6);
  const std::vector<json> wanted = whole.Lines(), got = broken.Lines();
  const auto losses = [](const std::vector<json>& lines) {
    std::vector<double> values;
    for (const json& line : lines) {
      if (line.contains("loss")) values.push_back(line["loss"]);
    }
    return values;
  };
  EXPECT_THAT(losses(got), ::testing::Pointwise(::testing::DoubleNear(1e-4), losses(wanted)));
}

TEST(SteeringTest, ExportBetweenStepsSavesWhatItNeeds) {
  for (const char* keep_best : {"", "valid_loss"}) {
    Trial trial;
    trial.options.keep_best = keep_best;
    OnRanks(2, [&](const dist::World& world) {
      ASSERT_OK_AND_ASSIGN(Job job, trial.Create(world, {2, 1}));
      ASSERT_OK(job.Start(TensorData(Points(0, kTraining)), TensorData(Points(100, kValidation))));
      while (!job.done()) {
        ASSERT_OK(job.Step());
        ASSERT_OK(job.Export(job.folder() / "model.pt"));
      }
    });
  }
}

}  // namespace
}  // namespace baton::loop::trial_testing
