#include "baton/loop/signals.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>

#include "gtest/gtest.h"

namespace baton::loop {
namespace {

using ::testing::KilledBySignal;

TEST(StopSignals, NotesTheFirstSignalAndForgetsItAfterwards) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const StopSignals signals;
    EXPECT_EQ(signals.requested(), 0);
    raise(signal);
    EXPECT_EQ(signals.requested(), signal);
  }
}

TEST(StopSignals, HangingUpIsARequestUnlessIgnoredAndABrokenPipeIsNone) {
  std::signal(SIGPIPE, SIG_DFL);
  for (const auto earlier : {SIG_IGN, SIG_DFL}) {
    std::signal(SIGHUP, earlier);
    const StopSignals signals;
    raise(SIGPIPE);
    EXPECT_EQ(signals.requested(), 0);
    raise(SIGHUP);
    raise(SIGHUP);
    EXPECT_EQ(signals.requested(), earlier == SIG_IGN ? 0 : SIGTERM);
  }
}

TEST(StopSignals, AnnouncesTheFirstSignalAtOnce) {
  const StopSignals signals({.announce = true});
  ::testing::internal::CaptureStderr();
  raise(SIGINT);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("A second Ctrl-C"), std::string::npos);
}

volatile std::sig_atomic_t earlier_calls = 0;

TEST(StopSignals, NestsInAnyOrderAndRestoresTheEarlierHandler) {
  std::signal(SIGINT, [](int) { earlier_calls = earlier_calls + 1; });
  std::optional<StopSignals> outer(std::in_place, SignalOptions{.immediate = true});
  std::optional<StopSignals> inner(std::in_place);
  raise(SIGINT);
  EXPECT_EQ(outer->requested(), SIGINT);
  EXPECT_EQ(StopSignals().requested(), SIGINT);
  outer.reset();
  EXPECT_EQ(inner->requested(), SIGINT);
  inner.reset();
  EXPECT_EQ(earlier_calls, 0);
  raise(SIGINT);
  EXPECT_EQ(earlier_calls, 1);
  std::signal(SIGINT, SIG_DFL);
}

TEST(StopSignalsDeathTest, ASecondSignalEndsTheProcess) {
  const StopSignals signals;
  raise(SIGINT);
  EXPECT_EXIT(raise(SIGTERM), KilledBySignal(SIGTERM), "");
}

TEST(StopSignalsDeathTest, ImmediateAppliesAgainAfterAnInnerGuard) {
  const StopSignals signals({.immediate = true});
  std::optional<StopSignals>(std::in_place).reset();
  EXPECT_EXIT(raise(SIGINT), KilledBySignal(SIGINT), "");
}

TEST(StopSignalsDeathTest, TheEarlierHandlerRunsFirstOnRequest) {
  std::signal(SIGINT, [](int) { _exit(7); });
  for (const bool call : {false, true}) {
    const StopSignals outer({.call_earlier_handler = call});
    const StopSignals inner;
    raise(SIGINT);
    if (call) {
      EXPECT_EXIT(raise(SIGINT), ::testing::ExitedWithCode(7), "");
    } else {
      EXPECT_EXIT(raise(SIGINT), KilledBySignal(SIGINT), "");
    }
  }
  std::signal(SIGINT, SIG_DFL);
}

// The wait status of a child that signals itself once, and is signalled `times` by its parent.
int StatusAfterForwarding(int times) {
  std::array<int, 2> ready{};
  std::array<int, 2> done{};
  if (pipe(ready.data()) != 0 || pipe(done.data()) != 0) return -1;
  char byte = 0;
  const pid_t child = fork();
  if (child == 0) {
    const StopSignals signals;
    raise(SIGINT);
    if (write(ready[1], &byte, 1) != 1 || read(done[0], &byte, 1) != 1) _exit(1);
    _exit(signals.requested());
  }
  EXPECT_EQ(read(ready[0], &byte, 1), 1);
  for (int i = 0; i < times; ++i) {
    kill(child, SIGINT);
    usleep(100'000);
  }
  EXPECT_EQ(write(done[1], &byte, 1), 1);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST(StopSignals, CountsTheParentsSignalsApart) {
  EXPECT_PRED1(::testing::ExitedWithCode(SIGINT), StatusAfterForwarding(1));
  // More than two, since those that are pending together merge.
  EXPECT_PRED1(KilledBySignal(SIGINT), StatusAfterForwarding(8));
}

}  // namespace
}  // namespace baton::loop
