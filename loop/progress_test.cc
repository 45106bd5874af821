#include "baton/loop/progress.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace baton::loop {
namespace {

using ::std::chrono::milliseconds;
using ::testing::ElementsAre;

class ProgressBarTest : public ::testing::Test {
 protected:
  void OpenPipe() { ASSERT_EQ(pipe(fds_.data()), 0); }

  void OpenTerminal(unsigned short columns) {
    setenv("TERM", "xterm", 1);
    fds_[0] = posix_openpt(O_RDWR | O_NOCTTY);
    ASSERT_EQ(unlockpt(fds_[0]), 0);
    fds_[1] = open(ptsname(fds_[0]), O_RDWR | O_NOCTTY);
    termios mode{};
    ASSERT_EQ(tcgetattr(fds_[1], &mode), 0);
    cfmakeraw(&mode);
    ASSERT_EQ(tcsetattr(fds_[1], TCSANOW, &mode), 0);
    const winsize size{24, columns, 0, 0};
    ASSERT_EQ(ioctl(fds_[1], TIOCSWINSZ, &size), 0);
  }

  ProgressOptions Options() {
    return {.fd = fds_[1], .now = [this] { return now_; }};
  }

  // Closes the output and returns all of it.
  std::string Output() {
    close(fds_[1]);
    std::string output;
    for (char byte = 0; read(fds_[0], &byte, 1) == 1;) output += byte;
    close(fds_[0]);
    return output;
  }

  std::vector<std::string> Frames() {
    return absl::StrSplit(Output(), "\r\x1b[K", absl::SkipEmpty());
  }

  std::array<int, 2> fds_{};
  std::chrono::steady_clock::time_point now_;
};

TEST_F(ProgressBarTest, WritesFewPlainLinesToAPipe) {
  OpenPipe();
  {
    ProgressBar bar(108, 100, Options());
    for (int step = 101; step <= 108; ++step) {
      now_ += milliseconds(1000);
      bar.Update(step, "loss 2");
    }
    bar.Print("saved");
  }
  EXPECT_EQ(Output(),
            "step 101/108  loss 2  0:07 left\nstep 106/108  loss 2  0:02 left\n"
            "step 108/108  loss 2  took 0:08\nsaved\n");
}

TEST_F(ProgressBarTest, ShowsWhereItStoppedAndNoControlCharacters) {
  OpenPipe();
  {
    ProgressBar bar(7201, 0, Options());
    now_ += milliseconds(1000);
    bar.Update(1, "a\n\x1b[2J\u009bé");
    bar.Update(2, "b");
  }
  EXPECT_EQ(Output(), "step 1/7201  a  [2J é  2:00:00 left\nstep 2/7201  b  1:00:00 left\n");
}

TEST_F(ProgressBarTest, RedrawsSparinglyOnATerminal) {
  OpenTerminal(80);
  {
    ProgressBar bar(4, 0, Options());
    now_ += milliseconds(1000);
    bar.Update(1, "a");
    now_ += milliseconds(10);
    bar.Update(2, "b");
    bar.Print("note");
    bar.Update(3, "c");
    bar.Update(4, "d");
  }
  EXPECT_THAT(Frames(),
              ElementsAre("0/4 [>                   ] ", "1/4 [=====>              ] a  0:03 left",
                          "note\n", "2/4 [==========>         ] b  0:01 left",
                          "4/4 [====================] d  took 0:01\n"));
}

TEST_F(ProgressBarTest, FitsAnyWidth) {
  for (unsigned short columns = 2; columns < 70; ++columns) {
    OpenTerminal(columns);
    ProgressBar(1000, 0, Options()).Update(10, "loss 2.345  12,345 tokens/s");
    const std::vector<std::string> frames = Frames();
    ASSERT_EQ(frames.size(), 2u);
    EXPECT_LT(frames[0].size(), columns);
    EXPECT_LT(frames[1].find('\n'), columns);
  }
}

}  // namespace
}  // namespace baton::loop
