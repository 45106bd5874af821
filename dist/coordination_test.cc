#include "baton/dist/coordination.h"

#include <csignal>

#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::OnRanks;
using ::testing::HasSubstr;

TEST(CoordinationTest, TheOthersWaitPastTheDeadline) {
  const auto file = testing::NewFolder() / "made";
  OnRanks(2,
          [&](const World& world) {
            EXPECT_OK(RankZeroFirst(world.group(), [&] {
              if (world.rank() != 0) return base::ReadFile(file).status();
              absl::SleepFor(absl::Seconds(5));
              return base::WriteFile(file, "");
            }));
          },
          {.timeout = absl::Seconds(4)});
}

TEST(CoordinationTest, EveryRankGetsTheFirstOnesError) {
  OnRanks(3, [](const World& world) {
    int calls = 0;
    const auto fail = [&]() -> absl::Status {
      ++calls;
      throw std::runtime_error("no disk");
    };
    EXPECT_THAT(RankZeroFirst(world.group(), fail), Fails("no disk"));
    EXPECT_THAT(LocalRankZeroFirst(world, fail), Fails("no disk"));
    EXPECT_EQ(calls, world.rank() == 0 ? 2 : 0);
  });
}

TEST(CoordinationTest, EachMachineWaitsForItsOwnSlowFirst) {
  const auto folder = testing::NewFolder();
  const auto code = internal::Fork(
      [&] {
        const int rank = std::stoi(getenv("RANK"));
        setenv("GROUP_RANK", rank < 2 ? "0" : "1", 1);
        const World world = World::FromEnvironment().value();
        const auto file = folder / getenv("GROUP_RANK");
        const absl::Status status = LocalRankZeroFirst(world, [&] {
          if (rank % 2 != 0) return base::ReadFile(file).status();
          absl::SleepFor(absl::Seconds(1));
          return base::WriteFile(file, "");
        });
        return world.Finish(status).ok() && world.local_rank() == rank % 2 ? 0 : 1;
      },
      {.processes = 4});
  EXPECT_EQ(code.value_or(-1), 0);
}

TEST(CoordinationTest, ASharedErrorKeepsItsExitCode) {
  for (const auto& [error, code] : {std::pair{absl::InternalError("why"), 1},
                                    {base::UsageError("why"), 2},
                                    {base::StoppedBySignal(SIGINT, "why"), 130},
                                    {base::StoppedBySignal(SIGTERM, "why"), 143}}) {
    const auto outcome = testing::RunJob({.processes = 2}, [&](const World& world) {
      return Rejoin(world.group(), world.rank() == 1 ? error : absl::OkStatus());
    });
    EXPECT_EQ(outcome.exit_code, code);
    EXPECT_THAT(outcome.errors, HasSubstr("why"));
  }
}

TEST(CoordinationTest, ALongWaitNoticesADeadPeer) {
  const auto outcome = testing::RunJob({.processes = 3}, [](const World& world) {
    return Rejoin(world.group(), world.rank() == 2 && raise(SIGKILL) == 0 ? absl::UnknownError("")
                                                                          : absl::OkStatus());
  });
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("rank 2 failed first"));
}

TEST(CoordinationTest, DisagreementNamesTheSettingAndTheRanks) {
  OnRanks(3, [](const World& world) {
    EXPECT_OK(CheckAgreement(world.group(), {{"a", "1"}}));
    EXPECT_THAT(CheckAgreement(world.group(), {{"a", "1"}, {"b", world.rank() == 2 ? "16" : "1"}}),
                Fails("on rank 0 b is 1, but on rank 2 b is 16"));
  });
}

}  // namespace
}  // namespace baton::dist
