// However a job fails, it ends, says which rank failed first and why, and leaves no process.

#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/coordination.h"
#include "baton/dist/internal/sockets.h"
#include "baton/dist/main.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist {
namespace {

using ::baton::testing::Outcome;
using ::baton::testing::RunJob;
using ::testing::HasSubstr;

size_t Count(const std::string& text, const std::string& part) {
  return std::vector<std::string>(absl::StrSplit(text, part)).size() - 1;
}

// Of four ranks, the `culprit` commits `fault`, one computes for ever, and two wait for others. The
// deadline is beyond the test's own, so only noticing the fault can end the job.
Outcome JobWithFault(int culprit, const std::function<absl::Status()>& fault) {
  return RunJob({.processes = 4, .label = false},
                [&](const World& world) {
                  if (world.rank() == culprit) return fault();
                  while (world.rank() == 3) pause();
                  return world.group().Receive(at::empty(1), 3);
                },
                {.timeout = absl::Hours(1)});
}

TEST(FaultTest, ARankThatFailsOrThrows) {
  const Outcome failed = JobWithFault(2, [] { return absl::DataLossError("bad disk"); });
  EXPECT_EQ(failed.exit_code, 1);
  EXPECT_EQ(failed.errors, "faults_test: rank 2 failed first: bad disk\n");

  const Outcome threw = JobWithFault(0, []() -> absl::Status { throw std::runtime_error("oops"); });
  EXPECT_EQ(threw.exit_code, 1);
  EXPECT_EQ(threw.errors, "faults_test: rank 0 failed first: oops\n");
}

TEST(FaultTest, ARankThatCrashesOrIsKilled) {
  for (const auto [culprit, signal] : {std::pair(0, SIGKILL), std::pair(2, SIGSEGV)}) {
    const Outcome outcome = JobWithFault(culprit, [&] {
      std::signal(signal, SIG_DFL);
      return absl::UnknownError(absl::StrCat(raise(signal)));
    });
    EXPECT_EQ(outcome.exit_code, 1);
    EXPECT_THAT(outcome.errors,
                HasSubstr(absl::StrCat("rank ", culprit, " was killed by signal ", signal)));
    EXPECT_THAT(outcome.errors, HasSubstr(absl::StrCat("rank ", culprit, " failed first")));
    EXPECT_EQ(Count(outcome.errors, "failed first"), 1) << outcome.errors;
  }
}

TEST(FaultTest, AStalledRankIsNamedAtTheDeadline) {
  const Outcome outcome = RunJob({.processes = 3},
                                 [](const World& world) {
                                   while (world.rank() == 2) pause();
                                   return world.group().Receive(at::empty(1), world.rank() + 1);
                                 },
                                 {.timeout = absl::Seconds(4)});
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, ::testing::ContainsRegex("a receive from rank . timed out after 4s"));
  EXPECT_THAT(outcome.errors, HasSubstr("rank 2 is stalled"));
}

// To the others, a stopped process is a link that passes nothing.
TEST(FaultTest, ASilentRankIsNamedAtTheDeadline) {
  for (const int silent : {0, 1}) {
    const Outcome outcome = RunJob({.processes = 2},
                                   [&](const World& world) {
                                     if (world.rank() == silent) raise(SIGSTOP);
                                     return world.group().AllReduce(at::ones(1));
                                   },
                                   {.timeout = absl::Seconds(4)});
    EXPECT_EQ(outcome.exit_code, 1);
    EXPECT_THAT(outcome.errors, HasSubstr("an all-reduce among ranks 0, 1 timed out"));
    EXPECT_THAT(outcome.errors, HasSubstr(absl::StrCat("rank ", silent, " does not answer")));
  }
}

TEST(FaultTest, AWaitWithNoDeadlineEndsForAStoppedRankButNotForABusyOne) {
  const auto run = [](int culprit, const std::function<void()>& fault) {
    return RunJob({.processes = 2},
                  [&](const World& world) {
                    if (world.rank() == culprit) fault();
                    return Rejoin(world.group());
                  },
                  {.timeout = absl::Seconds(4)});
  };
  for (const int silent : {0, 1}) {
    const Outcome outcome = run(silent, [] { raise(SIGSTOP); });
    EXPECT_EQ(outcome.exit_code, 1);
    EXPECT_THAT(outcome.errors, HasSubstr(absl::StrCat("rank ", silent, " does not answer")));
  }
  const Outcome busy = run(1, [] { absl::SleepFor(absl::Seconds(6)); });
  EXPECT_EQ(busy.exit_code, 0) << busy.errors;
}

TEST(FaultTest, ARankThatIsStoppedAfterTheLastCollective) {
  const Outcome outcome = RunJob({.processes = 2},
                                 [](const World& world) {
                                   if (world.rank() == 1) raise(SIGSTOP);
                                   return absl::OkStatus();
                                 },
                                 {.timeout = absl::Seconds(4)});
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("rank 1 is stopped"));
}

TEST(FaultTest, ASharedErrorNamesTheRankOnWhichItArose) {
  const Outcome outcome = RunJob({.processes = 2, .label = false}, [](const World& world) {
    const absl::Status status =
        RankZeroFirst(world.group(), [] { return absl::DataLossError("bad disk"); });
    if (world.rank() == 0) absl::SleepFor(absl::Milliseconds(500));
    return status;
  });
  EXPECT_EQ(outcome.errors, "faults_test: rank 0 failed first: bad disk\n");
}

TEST(FaultTest, ACutLinkEndsTheJob) {
  const Outcome outcome = JobWithFault(2, []() -> absl::Status {
    for (int fd = 3; fd < 256; ++fd) shutdown(fd, SHUT_RDWR);
    while (true) pause();
  });
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors,
              HasSubstr("rank 2 failed first: its process died, or its link was cut"));
}

TEST(FaultTest, ABusyPort) {
  ASSERT_OK_AND_ASSIGN(const auto taken, internal::Listen(internal::kLoopback, 0));
  const Outcome outcome = RunJob({.processes = 2, .master_port = internal::LocalPort(taken)},
                                 [](const World&) { return absl::OkStatus(); });
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("Address already in use; choose another MASTER_PORT"));
}

TEST(FaultTest, RanksThatWereNumberedWrongly) {
  const auto errors = [](const char* name, const char* value) {
    ::testing::internal::CaptureStderr();
    const auto code = internal::Fork(
        [&] {
          if (getenv("RANK") == std::string("2")) setenv(name, value, 1);
          return Main(0, nullptr, 1, {}, [](const World&) { return absl::OkStatus(); });
        },
        {.processes = 3});
    EXPECT_EQ(code.value_or(-1), 1);
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(errors("RANK", "1"), HasSubstr("two processes have RANK 1"));
  EXPECT_THAT(errors("WORLD_SIZE", "5"), HasSubstr("WORLD_SIZE is 3 on rank 0, but 5 on rank 2"));
}

}  // namespace
}  // namespace baton::dist
