// Metrics, the best checkpoint, callbacks and the moving average, on every layout. The reference is
// a plain LibTorch loop, and the job is driven through its public targets alone.
#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/randint.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <torch/utils.h>

#include <cmath>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"
#include "baton/loop/job/job.h"
#include "baton/loop/job/reduce_on_plateau.h"
#include "baton/module/sequential.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"

namespace baton::loop {
namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;
using ::baton::testing::Fails;
using ::baton::testing::NewFolder;
using ::baton::testing::OnRanks;
using ::baton::testing::Outcome;
using ::nlohmann::json;
using serialization::Value;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kTraining = 22;
constexpr int64_t kValidation = 17;
constexpr double kRate = 0.03;

// A fifth of the labels are wrong, so the model overfits.
Batch Points(int64_t first, int64_t count) {
  const at::Tensor index = at::arange(first, first + count);
  const at::Tensor x = (index.unsqueeze(1) * at::arange(1.0, 5.0).sqrt()).sin();
  return {{"input", x},
          {"label", x.sum(1).gt(0).logical_xor(index.remainder(5).eq(0)).to(at::kLong)}};
}

nn::Sequential Net() {
  torch::manual_seed(1);
  return nn::Sequential(nn::Linear(4, 24), nn::Tanh(), nn::Linear(24, 24), nn::Tanh(),
                        nn::Linear(24, 2));
}

dist::Loss Classify(const module::Values& out) {
  const at::Tensor scores = out.positional[0], labels = out.named.at("label");
  const at::Tensor guesses = scores.argmax(1);
  return {.sum = at::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum),
          .weight = static_cast<double>(labels.numel()),
          .metrics = {{"accuracy", guesses.eq(labels).sum()},
                      {"recall", {(guesses * labels).sum(), labels.sum()}}},
          .predictions = {{"score", scores.softmax(1).select(1, 1)}, {"label", labels}}};
}

double Auc(const at::Tensor& scores, const at::Tensor& labels) {
  const at::Tensor positive = scores.masked_select(labels.eq(1)).unsqueeze(1);
  return positive.gt(scores.masked_select(labels.eq(0))).to(at::kDouble).mean().item<double>();
}

std::unique_ptr<torch::optim::Optimizer> MakeAdamW(const module::NamedTensors& parameters) {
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
constexpr Layout kLayouts[] = {{}, {2, 1, "zb_v"}, {1, 3, "1f1b", true}, {2, 2}};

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
}  // namespace baton::loop
