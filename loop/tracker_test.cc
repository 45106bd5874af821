#include "baton/loop/tracker.h"

#include <ATen/record_function.h>
#include <fcntl.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <cmath>
#include <csignal>
#include <stdexcept>

#include "absl/strings/str_split.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/loop/loop.h"
#include "baton/loop/modes.h"
#include "nlohmann/json.hpp"

namespace baton::loop {
namespace {

using ::baton::testing::Fails;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Json = nlohmann::json;

class Tracked : public ::testing::Test {
 protected:
  void SetUp() override { Open(0); }

  void Open(int64_t step) {
    tracker_.reset();
    const int console = open((folder_ / "console").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    const ProgressOptions progress{.fd = console, .now = [this] { return now_; }};
    ASSERT_OK_AND_ASSIGN(tracker_,
                         Tracker::Create({.folder = folder_, .step = step, .progress = progress}));
  }

  std::string Read(const char* name) const { return *base::ReadFile(folder_ / name); }

  std::vector<Json> Column(const char* name) const {
    std::vector<Json> values;
    for (const auto line : absl::StrSplit(Read("metrics.jsonl"), '\n', absl::SkipEmpty())) {
      if (const Json object = Json::parse(line); object.contains(name))
        values.push_back(object[name]);
    }
    return values;
  }

  const std::filesystem::path folder_ = testing::NewFolder();
  std::chrono::steady_clock::time_point now_;
  std::unique_ptr<Tracker> tracker_;
};

TEST_F(Tracked, WritesWeightedMeansUnderNestedNames) {
  tracker_->Advance(3);
  {
    const Namespace outer(*tracker_, "train");
    tracker_->Add("loss", 1.0, 3);
    const at::Tensor loss = torch::tensor(5.0);
    tracker_->Add("loss", loss);
    loss.zero_();
    tracker_->Add("loss", NAN, 0);
    const Namespace inner(*tracker_, "head");
    tracker_->Add("x\x1b", NAN);
  }
  tracker_->Add("top", 7);
  EXPECT_THROW(tracker_->Add("wide", torch::ones({2})), c10::Error);
  ASSERT_OK(tracker_->Write());
  ASSERT_OK(tracker_->Write());
  EXPECT_EQ(Read("metrics.jsonl"), R"({"step":3,"top":7,"train/head/x\u001b":"NaN","train/loss":2})"
                                   "\n");
  EXPECT_EQ(Read("console"), "step 3  top 7  train/head/x  nan  train/loss 2\n");
}

// Reading a meta tensor throws, so whatever would wait for a GPU shows here.
TEST_F(Tracked, ReadsADeviceOnlyToWrite) {
  const at::Tensor values = torch::empty({5}, torch::kMeta);
  tracker_->Add("a", values[0]);
  tracker_->Add("a", values[1]);
  EXPECT_THAT(tracker_->Write(), Fails("the metrics of step 0"));
  EXPECT_OK(tracker_->Write());
}

TEST_F(Tracked, CountsAHistogramWithoutAskingForAValue) {
  static std::vector<std::string> operators;
  const at::Tensor values = torch::randn({100});
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
        operators.emplace_back(call.name());
        return nullptr;
      }));
  tracker_->AddHistogram("h", values);
  at::removeCallback(handle);
  EXPECT_THAT(operators, ::testing::Contains("aten::scatter_add_"));
  EXPECT_THAT(operators, ::testing::Each(Not(::testing::ContainsRegex(
                             "item|scalar_dense|nonzero|masked_select|histc|bincount"))));
}

TEST_F(Tracked, SummarizesTheFiniteElementsOfHistograms) {
  tracker_->AddHistogram("h", torch::tensor({1.0F, NAN, 3.0F, INFINITY}));
  tracker_->AddHistogram("bad", torch::full({3}, NAN));
  tracker_->AddHistogram("empty", torch::ones({0}));
  ASSERT_OK(tracker_->Write());
  EXPECT_EQ(Json::parse(Read("metrics.jsonl")), Json::parse(R"({"step": 0, "bad:not_finite": 3,
      "h:not_finite": 2, "h:mean": 2, "h:std": 1, "h:min": 1, "h:max": 3})"));
}

TEST_F(Tracked, SummarizesALargeHistogramInParts) {
  tracker_->AddHistogram("h", torch::arange(-1'000'000, 2'000'001));
  ASSERT_OK(tracker_->Write());
  EXPECT_THAT(Column("h:min"), ElementsAre(-1e6));
  EXPECT_THAT(Column("h:max"), ElementsAre(2e6));
  EXPECT_THAT(Column("h:mean"), ElementsAre(5e5));
}

TEST_F(Tracked, TimesSectionsAndShowsProgress) {
  {
    const Namespace names(*tracker_, "sample");
    Section section(*tracker_, "decode", 4);
    now_ += std::chrono::seconds(2);
    section.Progress(1);
  }
  ASSERT_OK(tracker_->Write());
  EXPECT_THAT(Column("sample/decode/seconds"), ElementsAre(2));
  EXPECT_THAT(Read("console"), ::testing::ContainsRegex("decode 1/4 +0:06 left"));
}

TEST_F(Tracked, ResumesRecordsAndRefusesASecondWriter) {
  EXPECT_THAT(Tracker::Create({.folder = folder_}), Fails("another run is writing"));
  ASSERT_OK(tracker_->Record("a", {{"n", 1}, {"text", "\""}}));
  for (const int64_t step : Loop(*tracker_, {.count = 4, .write_every = 1})) {
    tracker_->Add("x", static_cast<double>(step));
  }
  Open(2);
  ASSERT_OK(tracker_->Record("b", {{"on", true}}));
  EXPECT_THAT(Column("x"), ElementsAre(1, 2));
  EXPECT_EQ(Json::parse(Read("options.json")),
            Json::parse(R"({"a": {"n": 1, "text": "\""}, "b": {"on": true}})"));
}

TEST_F(Tracked, LoopStridesFromTheCurrentStepAndWritesAtIntervals) {
  Open(100);
  Loop loop(*tracker_, {.count = 5, .stride = 4, .write_every = 10, .line_every = 16});
  for (const int64_t step : loop) {
    EXPECT_EQ(step, 104 + 4 * loop.index());
    tracker_->Add("x", static_cast<double>(step));
  }
  EXPECT_OK(loop.status());
  EXPECT_EQ(loop.index(), loop.size());
  EXPECT_THAT(Column("step"), ElementsAre(112, 120));
  EXPECT_THAT(Column("x"), ElementsAre(108, 118));
  EXPECT_THAT(Read("console"), HasSubstr("\nstep 112  x 108\n"));
  EXPECT_THAT(Read("console"), Not(HasSubstr("step 116")));
}

TEST_F(Tracked, LoopFollowsABodyThatAdvancesAndWritesHoweverItEnds) {
  Loop loop(*tracker_, {.count = 100, .stride = 0, .write_every = 0});
  for (const int64_t step : loop) {
    if (step >= 14) break;
    tracker_->Advance(7);
    tracker_->Add("x", 1);
  }
  const auto throwing = [&] {
    for (const int64_t step : loop) {
      tracker_->Add("x", static_cast<double>(step));
      throw std::runtime_error("thrown");
    }
  };
  EXPECT_THROW(throwing(), std::runtime_error);
  EXPECT_THAT(Column("x"), ElementsAre(1, 14));
}

TEST_F(Tracked, LoopFinishesItsIterationAfterASignal) {
  Loop loop(*tracker_, {.count = 100});
  for (const int64_t step : loop) {
    if (step == 3) raise(SIGTERM);
    tracker_->Add("x", static_cast<double>(step));
  }
  EXPECT_EQ(base::ExitCode(loop.status()), 143);
  EXPECT_THAT(Column("step"), ElementsAre(3));
  EXPECT_THAT(Column("x"), ElementsAre(2));
}

TEST_F(Tracked, LoopStopsForAnotherRanksSignal) {
  const Reduce other_rank = [](const at::Tensor& votes) {
    votes[0] += 1;
    return absl::OkStatus();
  };
  Loop loop(*tracker_, {.count = 100, .reduce = other_rank, .stop_every = 5});
  for ([[maybe_unused]] const int64_t step : loop) continue;
  EXPECT_EQ(base::ExitCode(loop.status()), 130);
  EXPECT_EQ(tracker_->step(), 5);
}

TEST_F(Tracked, LoopEndsOnBadOptionsAndOnAFullDisk) {
  Loop bad(*tracker_, {.count = 3, .stride = -1});
  for (const int64_t step : bad) ADD_FAILURE() << step;
  EXPECT_THAT(bad.status(), Fails("stride"));

  tracker_.reset();
  std::filesystem::remove(folder_ / "metrics.jsonl");
  std::filesystem::create_symlink("/dev/full", folder_ / "metrics.jsonl");
  Open(0);
  Loop loop(*tracker_, {.count = 100});
  for (const int64_t step : loop) tracker_->Add("x", static_cast<double>(step));
  EXPECT_THAT(loop.status(), Fails("No space left"));
  EXPECT_EQ(loop.index(), 10);
}

TEST(Modes, NestAndRollBack) {
  {
    const ModeScope outer({.train = false, .log_parameters = true});
    {
      const ModeScope inner({.train = true, .optimize = false});
      EXPECT_TRUE(torch::GradMode::is_enabled() && CurrentModes().log_parameters);
      EXPECT_FALSE(CurrentModes().optimize);
    }
    const ModeScope other({.log_activations = true});
    EXPECT_FALSE(torch::GradMode::is_enabled() || CurrentModes().train);
    EXPECT_TRUE(CurrentModes().optimize && CurrentModes().log_activations);
  }
  EXPECT_TRUE(torch::GradMode::is_enabled() && CurrentModes().train);
  EXPECT_FALSE(CurrentModes().log_activations || CurrentModes().log_parameters);
}

}  // namespace
}  // namespace baton::loop
