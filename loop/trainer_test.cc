#include "baton/loop/trainer.h"

#include <torch/data/dataloader.h>
#include <torch/data/datasets/base.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <csignal>
#include <numeric>
#include <stdexcept>
#include <string>

#include "absl/strings/str_cat.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/loop/modes.h"

namespace baton::loop {
namespace {

using ::baton::testing::Fails;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<int> Count(int size) {
  std::vector<int> numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Notes "s" for sampling, "tN" and "vN" for batches, and "|" for the end of an epoch.
class Training : public ::testing::Test {
 protected:
  Trainer<int> Make(TrainerOptions options) {
    if (!options.sample) options.sample = [this] { return Note("s"); };
    options.end_epoch = [this](int64_t) { return Note("|"); };
    const auto step = [this](int batch, const BatchIndex&) {
      EXPECT_EQ(torch::GradMode::is_enabled(), CurrentModes().train);
      EXPECT_EQ(CurrentModes().optimize, CurrentModes().train);
      if (++batches_ == signal_at_) raise(SIGINT);
      return Note(absl::StrCat(CurrentModes().train ? "t" : "v", batch));
    };
    return {*tracker_, step, std::move(options)};
  }

  absl::Status Note(const std::string& event) {
    log_ += event;
    return absl::OkStatus();
  }

  absl::Status Run(int training, int validation, const TrainerOptions& options) {
    Trainer<int> trainer = Make(options);
    trainer.SetTrainingData(Count(training));
    trainer.SetValidationData(Count(validation));
    absl::Status status = trainer.Run();
    position_ = trainer.position();
    return status;
  }

  const std::filesystem::path folder_ = testing::NewFolder();
  std::unique_ptr<Tracker> tracker_ = *Tracker::Create({.folder = folder_, .console = false});
  std::string log_;
  int batches_ = 0;
  int signal_at_ = 0;
  TrainerPosition position_;
};

TEST(BatchIndex, Intervals) {
  std::vector<int> due;
  for (const int position : Count(7)) {
    const BatchIndex index{.position = position, .total = 7};
    if (index.is_interval(3)) due.push_back(position);
    EXPECT_FALSE(index.is_interval(0) || index.is_interval(-1));
    EXPECT_EQ(index.is_last(), index.progress() == 1);
  }
  EXPECT_THAT(due, ElementsAre(2, 5, 6));
}

TEST_F(Training, InnerIterationsSeeEachBatchOnce) {
  ASSERT_OK(Run(5, 3, {.epochs = 2, .inner_iterations = 2}));
  EXPECT_EQ(std::exchange(log_, ""), "st0t1v0st2t3t4v1v2|st0t1v0st2t3t4v1v2|");
  ASSERT_OK(Run(2, 1, {.inner_iterations = 4}));
  EXPECT_EQ(std::exchange(log_, ""), "sst0sst1v0|");
  ASSERT_OK(Run(1, 0, {}));
  EXPECT_EQ(log_, "st0|");
}

TEST_F(Training, ResumesAfterASignalAtAnyBatch) {
  for (const int64_t inner : {1, 2, 7}) {
    for (const int64_t stop_every : {1, 3}) {
      TrainerOptions options{.epochs = 2, .inner_iterations = inner, .stop_every = stop_every};
      signal_at_ = 0;
      ASSERT_OK(Run(5, 3, options));
      const std::string unbroken = std::exchange(log_, "");
      for (signal_at_ = 1; signal_at_ <= 16; ++signal_at_) {
        batches_ = 0;
        options.start = {};
        ASSERT_EQ(base::ExitCode(Run(5, 3, options)), 130);
        EXPECT_TRUE(stop_every > 1 || batches_ == signal_at_);
        EXPECT_TRUE(position_.training_batches % stop_every == 0 ||
                    position_.training_batches == 5);
        options.start = position_;
        ASSERT_OK(Run(5, 3, options));
        EXPECT_EQ(std::exchange(log_, ""), unbroken) << inner << " " << signal_at_;
      }
    }
  }
}

TEST_F(Training, ReplacesALoaderWithoutCuttingAnEpochShort) {
  int first = 0;
  Trainer<int> trainer = Make({.epochs = 2, .inner_iterations = 2, .sample = [&] {
                                 trainer.SetTrainingData(std::vector{first, first + 1});
                                 first += 2;
                                 return absl::OkStatus();
                               }});
  ASSERT_OK(trainer.Run());
  EXPECT_EQ(log_, "t0t1|t4t5|");
}

struct Numbers : torch::data::datasets::Dataset<Numbers, int> {
  int get(size_t index) override { return static_cast<int>(index); }
  std::optional<size_t> size() const override { return 7; }
};

TEST_F(Training, SamplingMayRefillABorrowedVector) {
  std::vector<int> buffer;
  Trainer<int> trainer = Make({.epochs = 2, .sample = [&] {
                                 buffer = Count(static_cast<int>(buffer.size()) + 2);
                                 return absl::OkStatus();
                               }});
  trainer.SetTrainingData(buffer);
  ASSERT_OK(trainer.Run());
  EXPECT_EQ(log_, "t0t1|t0t1t2t3|");
}

TEST_F(Training, ResumesFromThePositionOfARankWithMoreValidation) {
  const Reduce alone = [](const at::Tensor&) { return absl::OkStatus(); };
  signal_at_ = 2;
  ASSERT_TRUE(absl::IsCancelled(Run(2, 4, {.inner_iterations = 2, .reduce = alone})));
  EXPECT_EQ(std::exchange(log_, ""), "st0v0v1");
  ASSERT_OK(Run(2, 3, {.inner_iterations = 2, .start = position_, .reduce = alone}));
  EXPECT_EQ(log_, "st1v1v2|");
}

TEST_F(Training, CountsLibTorchsLoader) {
  std::vector<int> seen;
  const auto step = [&](const std::vector<int>& batch, const BatchIndex& index) {
    EXPECT_EQ(index.total, 3);
    seen.insert(seen.end(), batch.begin(), batch.end());
    return absl::OkStatus();
  };
  Trainer<std::vector<int>> trainer(*tracker_, step, {.epochs = 2, .inner_iterations = 2});
  trainer.SetTrainingData(
      torch::data::make_data_loader(Numbers(), torch::data::DataLoaderOptions(3).workers(2)));
  ASSERT_OK(trainer.Run());
  std::ranges::sort(seen);
  EXPECT_THAT(seen, ElementsAre(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6));
}

TEST_F(Training, SaysWhatIsWrong) {
  EXPECT_THAT(Run(0, 3, {}), Fails("the training data has no batches"));
  EXPECT_THAT(Run(1, 1, {.inner_iterations = 0}), Fails("inner_iterations"));
  EXPECT_THAT(Run(2, 0, {.start = {.training_batches = 3}}), Fails("has 2 batches"));
  const Reduce longer_rank = [](const at::Tensor& sums) {
    sums.add_(sums.numel() == 2 ? torch::tensor({1, 3}) : torch::tensor({1}));
    return absl::OkStatus();
  };
  EXPECT_THAT(Run(2, 0, {.reduce = longer_rank}), Fails("equally many"));
  for (const int length : {2, 4}) {
    Trainer<int> trainer = Make({});
    trainer.SetTrainingData({Count(3), length});
    EXPECT_THAT(trainer.Run(), Fails("its length"));
  }
  Trainer<int> throwing(*tracker_, [](int, const BatchIndex&) -> absl::Status {
    throw std::runtime_error("thrown");
  });
  throwing.SetTrainingData(Count(2));
  EXPECT_THAT(throwing.Run(), Fails("epoch 1, batch 1 of 2 of the training data: thrown"));
}

TEST_F(Training, MetricsKeepPhasesAndEpochsApartAndSumOverRanks) {
  Mean mean("mean");
  Accuracy accuracy;
  double offset = 0;
  const auto step = [&](int batch, const BatchIndex&) {
    mean.Add(batch + offset, batch + 1);
    accuracy.Add(torch::eye(3), torch::tensor({0, CurrentModes().train ? 1 : 0, -100}));
    return absl::OkStatus();
  };
  const auto end_epoch = [&](int64_t) {
    offset = 10;
    return absl::OkStatus();
  };
  Trainer<int> trainer(
      *tracker_, step,
      {.epochs = 2, .inner_iterations = 2, .metrics = {&mean, &accuracy}, .end_epoch = end_epoch});
  trainer.SetTrainingData(Count(4));
  trainer.SetValidationData(Count(1));
  ASSERT_OK(trainer.Run());
  ASSERT_OK(mean.EndEpoch(*tracker_, [](const at::Tensor& sum_and_weight) {
    sum_and_weight.add_(torch::tensor({6, 3}));
    return absl::OkStatus();
  }));
  ASSERT_OK(tracker_->Write());
  const std::string lines = *base::ReadFile(folder_ / "metrics.jsonl");
  EXPECT_THAT(lines, HasSubstr(R"("epoch":1,"train/accuracy":1,"train/mean":2,)"
                               R"("valid/accuracy":0.5,"valid/mean":0})"));
  EXPECT_THAT(lines, HasSubstr(R"("train/mean":12,"valid/accuracy":0.5,"valid/mean":10})"));
  EXPECT_THAT(lines, HasSubstr(R"("mean":4})"));
  EXPECT_THROW(accuracy.Add(torch::eye(3), torch::zeros({3, 1})), c10::Error);
}

}  // namespace
}  // namespace baton::loop
