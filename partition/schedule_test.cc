#include "baton/partition/schedule.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/testing/testing.h"
#include "baton/partition/validator.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;

// Runs a schedule in which every action takes one tick. Returns the ticks, or -1 on a deadlock.
int Ticks(const Schedule& schedule) {
  std::map<std::string, int> finished;
  std::vector<size_t> next(schedule.ranks());
  for (int tick = 0;; ++tick) {
    bool busy = false;
    bool waiting = false;
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      if (next[rank] == schedule.actions[rank].size()) continue;
      waiting = true;
      const Action action = schedule.actions[rank][next[rank]];
      EXPECT_EQ(schedule.stage_ranks[action.stage], rank);
      Action needed = action;
      needed.stage += action.pass == Pass::kForward ? -1 : 1;
      if (needed.stage == schedule.stages())
        needed = {Pass::kForward, action.stage, action.microbatch};
      const auto found = finished.find(ToString(needed));
      if (needed.stage >= 0 && (found == finished.end() || found->second == tick)) continue;
      EXPECT_TRUE(finished.emplace(ToString(action), tick).second) << action << " is repeated";
      ++next[rank];
      busy = true;
    }
    if (!busy) return waiting ? -1 : tick;
  }
}

TEST(Action, PrintsAsPyTorchDoes) {
  const std::vector<Action> actions = {{Pass::kForward, 2, 3},
                                       {Pass::kBackward, 0, 10},
                                       {Pass::kInput, 1, 0},
                                       {Pass::kWeight, 1, 0}};
  EXPECT_EQ(absl::StrJoin(actions, ","), "2F3,0B10,1I0,1W0");
  EXPECT_EQ(::testing::PrintToString(actions[0]), "2F3");
}

TEST(OneFOneBTest, Alternates) {
  ASSERT_OK_AND_ASSIGN(const Schedule schedule, MakeSchedule(ScheduleKind::kOneFOneB, 2, 3));
  EXPECT_EQ(absl::StrJoin(schedule.actions[0], ","), "0F0,0F1,0B0,0F2,0B1,0B2");
  EXPECT_EQ(absl::StrJoin(schedule.actions[1], ","), "1F0,1B0,1F1,1B1,1F2,1B2");
}

TEST(OneFOneBTest, HasTheKnownLengthAndMemory) {
  for (int ranks = 1; ranks <= 6; ++ranks) {
    for (int microbatches = 1; microbatches <= 10; ++microbatches) {
      ASSERT_OK_AND_ASSIGN(const Schedule schedule,
                           MakeSchedule(ScheduleKind::kOneFOneB, ranks, microbatches));
      EXPECT_EQ(Ticks(schedule), 2 * (microbatches + ranks - 1));
      for (int rank = 0; rank < ranks; ++rank) {
        EXPECT_EQ(std::ssize(schedule.actions[rank]), 2 * microbatches);
        int held = 0;
        int peak = 0;
        for (const Action& action : schedule.actions[rank]) {
          peak = std::max(peak, held += action.pass == Pass::kForward ? 1 : -1);
        }
        EXPECT_EQ(peak, std::min(microbatches, ranks - rank));
      }
    }
  }
}

TEST(OneFOneBTest, RefusesBadCounts) {
  EXPECT_THAT(MakeSchedule(ScheduleKind::kOneFOneB, 0, 1), Fails("at least one rank"));
  EXPECT_THAT(MakeSchedule(ScheduleKind::kOneFOneB, 2, -1), Fails("one microbatch"));
  EXPECT_THAT(MakeSchedule(ScheduleKind::kOneFOneB, 1 << 30, 1 << 30), Fails("too long"));
}

TEST(MakeSchedule, IsValidForEveryCount) {
  using enum ScheduleKind;
  int tried = 0;
  for (const ScheduleKind kind : {kGPipe, kOneFOneB, kInterleaved, kZbH1, kZbH2, kZbV}) {
    for (int chunks = 1; chunks <= 4; ++chunks) {
      if (ChunksOf(kind, chunks).value_or(0) != chunks) continue;
      ++tried;
      for (int ranks = 1; ranks <= 16; ++ranks) {
        for (int microbatches = 1; microbatches <= 40; ++microbatches) {
          SCOPED_TRACE(absl::StrCat(kind, " ", ranks, " ", microbatches, " ", chunks));
          ASSERT_OK_AND_ASSIGN(const Schedule schedule,
                               MakeSchedule(kind, ranks, microbatches, chunks));
          ASSERT_OK(Validate(schedule));
          ASSERT_EQ(schedule.microbatches, microbatches);
          ASSERT_EQ(schedule.stage_ranks, StageRanks(ranks, chunks, PlacementOf(kind)).value());
          ASSERT_OK(Validate(ForwardOnly(schedule.stage_ranks, microbatches)));
        }
      }
    }
  }
  EXPECT_EQ(tried, 12);
}

TEST(MakeSchedule, RefusesChunksThatAKindCannotHave) {
  EXPECT_EQ(MakeSchedule(ScheduleKind::kZbV, 3, 1)->stages(), 6);
  EXPECT_THAT(MakeSchedule(ScheduleKind::kZbV, 3, 1, 3), Fails("two chunks, not 3"));
  EXPECT_THAT(MakeSchedule(ScheduleKind::kZbH1, 3, 1, 2), Fails("zb_h1 gives each rank one chunk"));
  EXPECT_THAT(MakeSchedule(ScheduleKind::kGPipe, 3, 1, 0), Fails("at least one chunk"));
  EXPECT_THAT(MakeSchedule(ScheduleKind::kGPipe, 3, 9, 1 << 30), Fails("too long"));
}

TEST(ScheduleKind, ParsesAndPrints) {
  for (const char* name : {"gpipe", "1f1b", "interleaved", "zb_h1", "zb_h2", "zb_v"}) {
    EXPECT_EQ(ToString(ParseScheduleKind(name).value()), name);
  }
  EXPECT_EQ(ParseScheduleKind("zb_h2").value(), ScheduleKind::kZbH2);
  EXPECT_THAT(ParseScheduleKind("zb"), Fails("'zb': use one of gpipe, 1f1b"));
}

TEST(PeakInFlight, HoldsActivationsUntilTheWeightPass) {
  using ::testing::ElementsAre;
  const auto peaks = [](ScheduleKind kind) {
    return PeakInFlight(MakeSchedule(kind, 4, 12).value());
  };
  EXPECT_THAT(peaks(ScheduleKind::kGPipe), ElementsAre(12, 12, 12, 12));
  EXPECT_THAT(peaks(ScheduleKind::kOneFOneB), ElementsAre(4, 3, 2, 1));
  EXPECT_THAT(peaks(ScheduleKind::kZbH1), ElementsAre(4, 4, 4, 4));
  EXPECT_THAT(peaks(ScheduleKind::kZbH2), ElementsAre(7, 7, 7, 7));
  EXPECT_THAT(PeakInFlight(ForwardOnly({0, 1}, 5)), ElementsAre(1, 1));
}

TEST(ForwardOnly, RunsOnAnyPlacement) {
  EXPECT_EQ(Ticks(ForwardOnly({0, 1, 2}, 5)), 7);
  EXPECT_EQ(Ticks(ForwardOnly({0, 1, 0, 1}, 4)), 9);
  EXPECT_EQ(Ticks(ForwardOnly({0, 1}, 0)), 0);
  EXPECT_EQ(ForwardOnly({}, 3).ranks(), 0);
  const Schedule folded = ForwardOnly({0, 1, 2, 2, 1, 0}, 7);
  EXPECT_GT(Ticks(folded), 0);
  for (const auto& actions : folded.actions) EXPECT_EQ(actions.size(), 14u);
}

}  // namespace
}  // namespace baton::partition
