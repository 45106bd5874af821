// Metrics, and the best checkpoint and moving average that a job keeps, on every layout. The
// reference is a plain LibTorch loop.
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <cmath>
#include <csignal>

#include "baton/loop/job/trial.h"
#include "baton/serialization/load.h"

namespace baton::loop::trial_testing {
namespace {

using ::baton::testing::OnRanks;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Metrics Measure(const at::Tensor& scores, const at::Tensor& labels, const std::string& prefix) {
  const at::Tensor right = scores.argmax(1).eq(labels).to(at::kDouble);
  return {{prefix + "loss", at::cross_entropy_loss(scores, labels).item<double>()},
          {prefix + "accuracy", right.mean().item<double>()},
          {prefix + "recall", right.masked_select(labels.eq(1)).mean().item<double>()}};
}

void CopyWeights(const nn::Sequential& from, const nn::Sequential& to, double share = 1) {
  for (const auto& item : to->named_parameters()) {
    item->detach().lerp_(from->named_parameters()[item.key()].detach(), share);
  }
}

// Checks the logs, the checkpoints and the export of `trial` against a plain loop that has two
// steps to an epoch, keeps the lowest validation loss, and uses LibTorch's own plateau scheduler.
void ExpectAPlainLoopsRun(const Trial& trial) {
  OnRanks(1, [&](const dist::World&) {
    nn::Sequential net = Net(), average = Net(), best = Net();
    const auto optimizer = MakeAdamW(net->named_parameters());
    using Scheduler = torch::optim::ReduceLROnPlateauScheduler;
    Scheduler scheduler(*optimizer, Scheduler::min, static_cast<float>(trial.plateau->factor),
                        static_cast<int>(trial.plateau->patience));
    const Batch valid = Points(100, kValidation);
    const std::vector<json> lines = trial.Lines();
    double lowest = INFINITY;
    int64_t step = 0, best_step = 0;
    while (step < best_step + 2 * trial.options.patience) {
      const Batch batch = Points(step++ % 2 * 11, 11);
      const at::Tensor scores = net->forward(batch.at("input"));
      Metrics wanted = Measure(scores, batch.at("label"), "");
      wanted["lr"] = optimizer->param_groups()[0].options().get_lr();
      wanted["epoch"] = static_cast<double>(step) / 2;
      optimizer->zero_grad();
      at::cross_entropy_loss(scores, batch.at("label")).backward();
      optimizer->step();
      CopyWeights(net, average, step == 1 ? 1 : 1 - trial.options.ema_decay);
      if (step % 2 == 0) {
        const at::Tensor valid_scores = average->forward(valid.at("input"));
        wanted.merge(Measure(valid_scores, valid.at("label"), "valid_"));
        wanted["valid_auc"] = Auc(valid_scores.softmax(1).select(1, 1), valid.at("label"));
        scheduler.step(static_cast<float>(wanted["valid_loss"]));
        if (wanted["valid_loss"] < lowest) {
          lowest = wanted["valid_loss"];
          best_step = step;
          CopyWeights(average, best);
        }
      }
      ASSERT_GE(std::ssize(lines), step);
      EXPECT_EQ(lines[step - 1].contains("valid_loss"), step % 2 == 0);
      for (const auto& [name, value] : wanted) {
        EXPECT_NEAR(lines[step - 1].value(name, -1.0), value, 1e-4 * value) << name << " " << step;
      }
    }
    EXPECT_EQ(std::ssize(lines), step);
    EXPECT_LT(lines.back()["lr"], kRate * 0.9) << "the plateau was never reached";
    EXPECT_EQ(trial.Checkpoints(),
              (std::set{"step-" + std::to_string(best_step), "step-" + std::to_string(step)}));
    ASSERT_OK_AND_ASSIGN(const Value exported, serialization::Open(trial.options.out / "model.pt"));
    ASSERT_OK(serialization::Load(exported, *net));
    for (const auto& item : net->named_parameters()) {
      EXPECT_TRUE(item->allclose(best->named_parameters()[item.key()], 1e-3, 1e-4)) << item.key();
    }
  });
}

Trial StoppingTrial(double ema_decay) {
  Trial trial;
  trial.options.epochs = 100;
  trial.options.keep_best = "valid_loss";
  trial.options.patience = 4;
  trial.options.ema_decay = ema_decay;
  trial.plateau = PlateauOptions{.factor = 0.5, .patience = 1};
  return trial;
}

std::map<fs::path, fs::file_time_type> Times(const fs::path& folder) {
  std::map<fs::path, fs::file_time_type> times;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && entry.path().filename() != "model.pt") {
      times[entry.path()] = entry.last_write_time();
    }
  }
  return times;
}

TEST(SteeringTest, EveryLayoutMeasuresAveragesAndStopsAsAPlainLoopDoes) {
  for (const Layout& layout : kLayouts) {
    const Trial trial = StoppingTrial(layout.sharded ? 0 : 0.6);
    const Outcome outcome = trial.Run(layout);
    ASSERT_EQ(outcome.exit_code, 0) << outcome.errors;
    EXPECT_THAT(outcome.errors,
                AllOf(HasSubstr("Stopped early"), HasSubstr("  accuracy "), HasSubstr("  auc ")));
    ExpectAPlainLoopsRun(trial);
  }
}

TEST(SteeringTest, KillsAndOtherLayoutsChangeNothingAndNeitherDoesRunningAgain) {
  Trial trial = StoppingTrial(0.6);
  trial.options.save_every = 1;
  trial.set_up = [](const dist::World& world, Hooks& hooks) {
    hooks.save = [&](Job&) {
      if (world.rank() == world.size() - 1 && hooks.saved.size() == 3) raise(SIGKILL);
      return absl::OkStatus();
    };
  };
  int runs = 0;
  while (trial.Run(kLayouts[runs % 4]).exit_code != 0) ASSERT_LT(++runs, 20);
  EXPECT_GE(runs, 3);
  ExpectAPlainLoopsRun(trial);

  const auto before = Times(trial.options.out);
  trial.options.epochs = 200;
  const Outcome again = trial.Run(kLayouts[runs % 4]);
  EXPECT_EQ(again.exit_code, 0);
  EXPECT_THAT(again.errors, HasSubstr("already finished"));
  EXPECT_EQ(Times(trial.options.out), before);

  trial.set_up = nullptr;
  trial.options.patience = 5;
  ASSERT_EXITS(trial.Run(), 0);
  ExpectAPlainLoopsRun(trial);
  trial.options.keep_best = "valid_auc";
  EXPECT_THAT(trial.Run().errors, HasSubstr("has kept the checkpoint with the lowest valid_loss"));
}

TEST(SteeringTest, ABadMetricIsRefusedAfterASaveAndTheCorrectedRunLosesNothing) {
  Trial trial = StoppingTrial(0);
  trial.options.keep_best = "valid_los";
  Outcome outcome = trial.Run({2, 1});
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("no metric 'valid_los'"),
                                    HasSubstr("valid_accuracy, valid_auc, valid_loss")));
  EXPECT_THAT(trial.Checkpoints(), ElementsAre("step-2"));
  trial.options.keep_best = "valid_lose";
  outcome = trial.Run();
  EXPECT_EQ(outcome.exit_code, 2);
  trial.options.keep_best = "valid_loss";
  ASSERT_EXITS(trial.Run(), 0);
  ExpectAPlainLoopsRun(trial);

  Trial blind = StoppingTrial(0);
  blind.validates = false;
  EXPECT_THAT(blind.Run().errors, HasSubstr("keep_best needs validation data"));
  EXPECT_TRUE(blind.Lines().empty());
}

TEST(SteeringTest, ALoggedMetricNeedsItsDirectionAndIsNeverBestAsNan) {
  Trial trial;
  trial.options.keep_best = "valid_score";
  trial.set_up = [](const dist::World& world, Hooks& hooks) {
    hooks.validation = [&](Job& job) {
      const std::array<double, 4> scores = {NAN, 2, NAN, 1};
      return world.rank() == 1 ? job.Log("valid_score", scores.at(job.step() / 2 - 1))
                               : absl::OkStatus();
    };
  };
  EXPECT_THAT(trial.Run({2, 1}).errors, HasSubstr("Set keep_best_mode to min or max"));
  EXPECT_THAT(trial.Checkpoints(), ElementsAre("step-2"));
  trial.options.keep_best_mode = "max";
  ASSERT_EXITS(trial.Run({2, 1}), 0);
  EXPECT_THAT(trial.Checkpoints(), ElementsAre("step-4", "step-8"));
  EXPECT_EQ(trial.Lines()[7]["valid_score"], 1);
}

TEST(SteeringTest, TheCorrectedMetricMayBeOneOfTraining) {
  Trial trial;
  trial.plateau = PlateauOptions{.metric = "loss"};
  trial.options.keep_best = "grad_norm";
  EXPECT_THAT(trial.Run().errors, HasSubstr("Set keep_best_mode to min or max"));
  trial.options.keep_best_mode = "min";
  const Outcome outcome = trial.Run();
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.errors, HasSubstr("The best grad_norm is"));
}

TEST(SteeringTest, AMetricOfNoWeightIsNanInAValidationAndNotUnknown) {
  Trial trial;
  trial.options.keep_best = "valid_precision";
  trial.plateau = PlateauOptions{.metric = "valid_precision"};
  static int64_t steps = 0;
  trial.set_up = [](const dist::World&, Hooks& hooks) {
    hooks.step = [](Job& job) {
      steps = job.step();
      return absl::OkStatus();
    };
  };
  trial.loss = [](const module::Values& out) {
    dist::Loss loss = Classify(out);
    const double guesses = steps == 4 ? 1 : 0;
    loss.metrics.emplace("precision", dist::MetricSum(at::ones(1) * guesses, guesses));
    return loss;
  };
  ASSERT_EXITS(trial.Run({2, 2}), 0);
  EXPECT_THAT(trial.Checkpoints(), ElementsAre("step-4", "step-8"));
  EXPECT_EQ(trial.Lines()[1]["valid_precision"], "NaN");
  EXPECT_FALSE(trial.Lines()[1].contains("precision"));
}

TEST(SteeringTest, RankZerosValueChoosesTheBest) {
  Trial trial;
  trial.options.keep_best = "valid_own_loss";
  trial.options.patience = 2;
  trial.options.valid_every = 100;
  OnRanks(2, [&](const dist::World& world) {
    ASSERT_OK_AND_ASSIGN(Job job, trial.Create(world, {2, 1}));
    ASSERT_OK(job.Start(TensorData(Points(0, kTraining)), TensorData(Points(100, kValidation))));
    for (const double value : {1, 2, 3}) {
      ASSERT_OK(job.Step());
      ASSERT_OK(job.Log("valid_own_loss", world.rank() == 0 ? value : -value));
      ASSERT_OK(job.Validate());
      ASSERT_EQ(job.best_value(), 1);
    }
    EXPECT_TRUE(job.done());
  });
}

TEST(SteeringTest, ADamagedBestIsNamedAndOnceDeletedTheSearchStartsAgain) {
  const Trial trial = StoppingTrial(0);
  ASSERT_EXITS(trial.Run(), 0);
  const std::string last = "step-" + std::to_string(trial.Lines().size());
  std::set<std::string> others = trial.Checkpoints();
  others.erase(last);
  const fs::path best = trial.options.out / "checkpoints" / *others.begin();
  fs::resize_file(best / "__0_0.distcp", 100);
  EXPECT_THAT(trial.Run().errors, HasSubstr("If it is damaged, delete " + best.string()));
  fs::remove_all(best);
  const Outcome outcome = trial.Run();
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.errors, HasSubstr("the search for the best starts again"));
}

TEST(SteeringTest, AskingForTheAveragesDoesNotStartThem) {
  Trial trial = StoppingTrial(0.6);
  trial.set_up = [](const dist::World&, Hooks& hooks) {
    hooks.start = [](Job& job) {
      return job.ParameterState("ema", [](const at::Tensor& it) { return it * 0; }).status();
    };
  };
  ASSERT_EXITS(trial.Run(), 0);
  ExpectAPlainLoopsRun(trial);
}

TEST(SteeringTest, TheFinishedModelIsTheBestAverage) {
  const Trial trial = StoppingTrial(0.6);
  OnRanks(2, [&](const dist::World& world) {
    ASSERT_OK_AND_ASSIGN(Job job, trial.Create(world, {2, 1}));
    const Data validation = TensorData(Points(100, kValidation));
    ASSERT_OK(job.Run(TensorData(Points(0, kTraining)), validation));
    EXPECT_EQ(job.exported_step(), job.step() - 8);
    ASSERT_OK_AND_ASSIGN(const Evaluation evaluation, job.Evaluate(validation));
    EXPECT_EQ(evaluation.loss, job.best_value());
  });
}

TEST(SteeringTest, ASaveThatWasBeingReplacedIsFoundAgain) {
  const Trial trial;
  ASSERT_EXITS(trial.Run(), 0);
  fs::rename(trial.options.out / "checkpoints/step-8",
             trial.options.out / "checkpoints/.replaced-step-8");
  EXPECT_THAT(trial.Run().errors, HasSubstr("already finished, at step 8"));
  EXPECT_THAT(trial.Checkpoints(), ElementsAre("step-8"));
}

TEST(SteeringTest, MetricsThatCannotBeLoggedAreRefusedBeforeTraining) {
  for (const auto& [name, message] : {std::pair{"lr", "cannot be named 'lr'"},
                                      {"valid_x", "without 'valid_'"},
                                      {"many", "'many' must have one element"}}) {
    Trial trial;
    trial.loss = [name = std::string(name)](const module::Values& out) {
      dist::Loss loss = Classify(out);
      loss.metrics.emplace(name, at::ones(name == "many" ? 2 : 1));
      return loss;
    };
    EXPECT_THAT(trial.Run().errors, HasSubstr(message));
    EXPECT_TRUE(trial.Lines().empty());
  }
}

}  // namespace
}  // namespace baton::loop::trial_testing
