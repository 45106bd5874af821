#include "baton/partition/validator.h"

#include <cstddef>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "baton/base/testing/testing.h"
#include "baton/partition/schedule_csv.h"

namespace baton::partition {
namespace {

using ::baton::testing::Fails;

// Reading a schedule validates it.
TEST(Validate, NamesTheAction) {
  EXPECT_OK(ScheduleFromCsv("0F0,0B0\n1F0,1I0,1W0"));
  EXPECT_OK(ScheduleFromCsv("0F0\n1F0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0B0\n1F0"), Fails("rank 1 is missing 1B0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0F1\n1F1"), Fails("rank 1 is missing 1F0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0I0"), Fails("missing 0W0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0W0"), Fails("missing 0I0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0F0,0B0"), Fails("repeats 0F0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0B0,0W0"), Fails("0W0, which repeats part of 0B0"));
  EXPECT_THAT(ScheduleFromCsv("0B0,0F0"), Fails("0B0 before 0F0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0W0,0I0"), Fails("0W0 before 0I0"));
  EXPECT_THAT(ScheduleFromCsv("1F0,0F0"), Fails("1F0 before 0F0"));
  EXPECT_THAT(ScheduleFromCsv("0F0\n1F0,0B0,1B0"), Fails("0B0, but stage 0 is on rank 0"));
  EXPECT_THAT(ScheduleFromCsv("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1"),
              Fails("deadlock: rank 0 waits at 0B0 for 1B0; rank 1 waits at 1F1 for 0F1"));
}

TEST(Validate, ChecksBounds) {
  EXPECT_THAT(Validate(Schedule{}), Fails("at least one stage"));
  EXPECT_THAT(Validate(Schedule{1, {1}, {{}}}), Fails("stage 0 is on rank 1"));
  EXPECT_THAT(Validate(Schedule{1, {0}, {{{Pass::kForward, 0, 1}}}}), Fails("runs 0F1, but"));
  EXPECT_THAT(Validate(Schedule{1, {0}, {{{Pass::kForward, -1, 0}}}}), Fails("runs -1F0, but"));
  EXPECT_THAT(Validate(Schedule{1 << 30, {0}, {{}}}), Fails("too long"));
}

// Whether every action can run, by sweeping the ranks until nothing moves.
bool Runs(const Schedule& schedule) {
  std::set<std::string> done;
  std::vector<size_t> next(schedule.ranks());
  const auto can_run = [&](const Action& action) {
    const auto has = [&](Pass pass, int offset) {
      return done.contains(ToString({pass, action.stage + offset, action.microbatch}));
    };
    if (action.pass == Pass::kForward) return action.stage == 0 || has(Pass::kForward, -1);
    if (action.pass == Pass::kWeight) return has(Pass::kInput, 0);
    return has(Pass::kForward, 0) && (action.stage == schedule.stages() - 1 || has(action.pass, 1));
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      const std::vector<Action>& actions = schedule.actions[rank];
      for (; next[rank] < actions.size() && can_run(actions[next[rank]]); moved = true)
        done.insert(ToString(actions[next[rank]++]));
    }
  }
  return done.size() == schedule.ranks() * schedule.actions[0].size();
}

TEST(Validate, AgreesWithAPlainRunOnShuffledSchedules) {
  std::mt19937 random(1);
  int valid = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    Schedule schedule =
        MakeSchedule(static_cast<ScheduleKind>(trial % 6), 3, 4, trial % 6 == 2 ? 2 : 1).value();
    for (int swaps = 0; swaps < 3; ++swaps) {
      std::vector<Action>& actions = schedule.actions[random() % 3];
      const size_t place = random() % (actions.size() - 2);
      std::swap(actions[place], actions[place + 1 + random() % 2]);
    }
    ASSERT_EQ(Validate(schedule).ok(), Runs(schedule)) << ToCsv(schedule);
    valid += Runs(schedule);
  }
  EXPECT_GT(valid, 300);
  EXPECT_LT(valid, 2700);
}

}  // namespace
}  // namespace baton::partition
