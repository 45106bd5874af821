#include "baton/dist/internal/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/affinity.h"
#include "baton/base/files.h"

namespace baton::dist::internal {
namespace {

constexpr size_t kLongestLine = 1 << 16;

struct Pipe {
  Descriptor read;
  Descriptor write;
};

absl::StatusOr<Pipe> MakePipe() {
  std::array<int, 2> ends;
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot start a rank");
  return Pipe{Descriptor(ends[0]), Descriptor(ends[1])};
}

// When the launcher's end of `lifeline` closes, the kernel kills this whole process group. The
// parent-death signal alone would spare a program that a shell script started.
void DieWithParent(pid_t parent, int lifeline) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  fcntl(lifeline, F_SETFD, 0);
  fcntl(lifeline, F_SETOWN, -getpid());
  fcntl(lifeline, F_SETSIG, SIGKILL);
  fcntl(lifeline, F_SETFL, O_ASYNC);
  if (getppid() != parent) _exit(1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Child>> Child::Start(const std::function<int()>& main,
                                                    const std::optional<std::string>& label) {
  ABSL_ASSIGN_OR_RETURN(Pipe lifeline, MakePipe());
  std::array<Pipe, 2> pipes;
  if (label) {
    for (Pipe& pipe : pipes) {
      ABSL_ASSIGN_OR_RETURN(pipe, MakePipe());
    }
  }
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const std::vector<int> cores = base::internal::AllowedCores();
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start a rank");
  if (pid == 0) {
    setpgid(0, 0);
    base::internal::SetAffinity(0, cores);  // OpenMP may have bound the launcher to one of them.
    lifeline.write = Descriptor();
    DieWithParent(parent, lifeline.read.get());
    // Outside the terminal's foreground group, reading it would stop the process, as might writing.
    std::signal(SIGTTOU, SIG_IGN);
    dup2(Descriptor(open("/dev/null", O_RDONLY)).get(), STDIN_FILENO);
    for (int i = 0; label && i < 2; ++i) dup2(pipes[i].write.get(), STDOUT_FILENO + i);
    const int code = main();
    std::fflush(nullptr);
    _exit(code);
  }
  setpgid(pid, pid);
  auto child = std::make_unique<Child>();
  child->pid_ = pid;
  child->lifeline_ = std::move(lifeline.write);
  child->label_ = label.value_or("");
  for (int i = 0; label && i < 2; ++i) {
    fcntl(pipes[i].read.get(), F_SETFL, O_NONBLOCK);
    child->streams_[i].pipe = std::move(pipes[i].read);
  }
  return child;
}

Child::~Child() {
  Signal(SIGKILL);
  if (running()) waitpid(pid_, nullptr, 0);
}

bool Child::suspended() const {
  siginfo_t info = {};
  return running() && waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid == pid_;
}

void Child::Signal(int signal) const {
  if (running()) kill(-pid_, signal);
}

std::optional<int> Child::Reap() {
  siginfo_t ended = {};
  // Look without reaping: until the child is reaped, its id cannot pass to another process.
  if (!running() || waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 ||
      ended.si_pid == 0) {
    return std::nullopt;
  }
  Signal(SIGKILL);
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  Relay();
  return status;
}

void Child::Relay() {
  for (int i = 0; i < 2; ++i) {
    auto& [pipe, text] = streams_[i];
    if (pipe.get() < 0) continue;
    // One read empties a pipe, and a rank that prints without end cannot hold up the launcher.
    std::array<char, 1 << 16> block;
    const ssize_t count = read(pipe.get(), block.data(), block.size());
    if (count > 0) text.append(block.data(), count);
    if (count == 0) pipe = Descriptor();
    const bool cut = count == 0 || !running() || text.size() > kLongestLine;
    if (cut && !text.empty() && text.back() != '\n') text += '\n';

    std::string lines;
    size_t start = 0;
    for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
      absl::StrAppend(&lines, label_, std::string_view(text).substr(start, end + 1 - start));
    }
    text.erase(0, start);
    base::WriteAll(STDOUT_FILENO + i, lines, "the output").IgnoreError();
  }
}

}  // namespace baton::dist::internal
