#include "baton/dist/launcher.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/dist/internal/child.h"
#include "baton/dist/port.h"

namespace baton::dist {
namespace {

using internal::Child;
using internal::Descriptor;

// How long the other ranks get to end after one has failed. It is longer than the default of
// `WorldOptions::grace`, so that they can say why they end.
constexpr absl::Duration kGrace = absl::Seconds(4);
constexpr int kNotStarted = 127;

absl::Status Check(const LaunchOptions& options) {
  if (options.processes < 1 || options.machines < 1 || options.restarts < 0) {
    return base::UsageError("processes and machines must be at least 1, and restarts at least 0");
  }
  if (options.machine_rank < 0 || options.machine_rank >= options.machines) {
    return base::UsageError(absl::StrCat("this machine's rank is ", options.machine_rank,
                                         ", but must be from 0 to ", options.machines - 1));
  }
  if (options.master_port < (options.machines > 1 ? 1 : 0) || options.master_port > 65535) {
    return base::UsageError("the master's port must be from 1 to 65535, and the same everywhere");
  }
  return absl::OkStatus();
}

void SetVariables(const LaunchOptions& options, int local_rank, int attempt) {
  const int rank = options.machine_rank * options.processes + local_rank;
  const int size = options.machines * options.processes;
  for (const auto& [name, value] : std::map<const char*, int>{
           {"RANK", rank},
           {"ROLE_RANK", rank},
           {"WORLD_SIZE", size},
           {"ROLE_WORLD_SIZE", size},
           {"LOCAL_RANK", local_rank},
           {"LOCAL_WORLD_SIZE", options.processes},
           {"GROUP_RANK", options.machine_rank},
           {"GROUP_WORLD_SIZE", options.machines},
           {"MASTER_PORT", options.master_port},
           {"TORCHELASTIC_RESTART_COUNT", attempt},
           {"TORCHELASTIC_MAX_RESTARTS", options.restarts},
       }) {
    setenv(name, absl::StrCat(value).c_str(), 1);
  }
  setenv("MASTER_ADDR", options.master_addr.c_str(), 1);
  setenv("TORCHELASTIC_USE_AGENT_STORE", "False", 1);
}

// One start of this machine's ranks, watched until all have ended.
class Attempt {
 public:
  Attempt(const LaunchOptions& options, const Descriptor& signals)
      : options_(options), signals_(signals) {}

  absl::StatusOr<int> Run(const std::function<int(int local_rank)>& rank_main) {
    for (int i = 0; i < options_.processes; ++i) {
      std::optional<std::string> label;
      if (options_.label) label = absl::StrCat("[rank ", Rank(i), "] ");
      ABSL_ASSIGN_OR_RETURN(children_.emplace_back(),
                            Child::Start([&] { return rank_main(i); }, label));
    }
    while (std::ranges::any_of(children_, &Child::running)) {
      AwaitEvent();
      for (int i = 0; i < options_.processes; ++i) {
        children_[i]->Relay();
        if (const auto status = children_[i]->Reap()) Ended(Rank(i), *status);
      }
      WatchSuspended();
      if (absl::Now() >= kill_at_) {
        killed_ = true;
        SignalAll(SIGKILL);
      }
    }
    return exit_code_;
  }

  bool signalled() const { return signalled_; }

 private:
  int Rank(int local_rank) const { return options_.machine_rank * options_.processes + local_rank; }

  void SignalAll(int signal) const {
    for (const auto& child : children_) child->Signal(signal);
  }

  void AwaitEvent() {
    std::vector<pollfd> watched = {{signals_.get(), POLLIN, 0}};
    for (const auto& child : children_) {
      for (const int stream : {0, 1}) watched.push_back({child->output(stream), POLLIN, 0});
    }
    poll(watched.data(), watched.size(), /*timeout=*/200);
    signalfd_siginfo info;
    while (read(signals_.get(), &info, sizeof info) == sizeof info) {
      const int signal = static_cast<int>(info.ssi_signo);
      if (signal == SIGTSTP) {
        SignalAll(SIGSTOP);
        raise(SIGSTOP);
        SignalAll(SIGCONT);
      } else if (signal != SIGCHLD) {
        signalled_ |= signal != SIGUSR1 && signal != SIGUSR2;
        SignalAll(signal);
      }
    }
  }

  // Ends the job if a rank stays suspended once another has exited. A rank that is suspended after
  // the job's last collective has no peer left to report it.
  void WatchSuspended() {
    const auto suspended = std::ranges::find_if(children_, &internal::Child::suspended);
    if (suspended == children_.end() || std::ranges::all_of(children_, &internal::Child::running)) {
      alone_since_ = absl::InfiniteFuture();
      return;
    }
    alone_since_ = std::min(alone_since_, absl::Now());
    if (killed_ || absl::Now() - alone_since_ < kGrace) return;
    std::cerr << absl::StrCat(program_invocation_short_name, ": rank ",
                              Rank(static_cast<int>(suspended - children_.begin())),
                              " is stopped, and the others have ended\n");
    if (exit_code_ == 0) exit_code_ = 1;
    kill_at_ = absl::InfinitePast();
  }

  void Ended(int rank, int status) {
    if (status == 0 || killed_) return;
    const bool crashed =
        WIFSIGNALED(status) && (!signalled_ || WCOREDUMP(status) || WTERMSIG(status) == SIGKILL);
    const int code = crashed               ? 1
                     : WIFSIGNALED(status) ? 128 + WTERMSIG(status)
                                           : WEXITSTATUS(status);
    const bool stopped = WIFEXITED(status) && (code == 128 + SIGINT || code == 128 + SIGTERM);
    if (crashed) {
      std::cerr << absl::StrCat(program_invocation_short_name, ": rank ", rank,
                                " was killed by signal ", WTERMSIG(status), " (",
                                strsignal(WTERMSIG(status)), ")\n");
    } else if (options_.label && exit_code_ == 0 && !stopped) {
      std::cerr << absl::StrCat(program_invocation_short_name, ": rank ", rank,
                                " exited with status ", code, "\n");
    }
    if (exit_code_ == 0) exit_code_ = code;
    // Ranks that were all asked to stop may take different times to save.
    if (!stopped || !signalled_) kill_at_ = std::min(kill_at_, absl::Now() + kGrace);
  }

  const LaunchOptions& options_;
  const Descriptor& signals_;
  std::vector<std::unique_ptr<Child>> children_;
  absl::Time kill_at_ = absl::InfiniteFuture();
  absl::Time alone_since_ = absl::InfiniteFuture();
  bool killed_ = false;
  bool signalled_ = false;
  int exit_code_ = 0;
};

bool WorthRestarting(int code) {
  return code != 0 && code != 2 && code != kNotStarted && code != 128 + SIGINT &&
         code != 128 + SIGTERM;
}

}  // namespace

absl::StatusOr<int> internal::Fork(const std::function<int()>& rank_main,
                                   const LaunchOptions& options) {
  ABSL_RETURN_IF_ERROR(Check(options));
  LaunchOptions settled = options;
  std::optional<ReservedPort> port;
  if (settled.master_port == 0) {
    ABSL_ASSIGN_OR_RETURN(port, ReservedPort::Find());
    settled.master_port = port->number();
  }

  sigset_t handled;
  sigset_t earlier;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2}) {
    sigaddset(&handled, signal);
  }
  // Under nohup SIGHUP is ignored. Leave it unblocked, since a blocked signal is queued even so.
  if (struct sigaction now; sigaction(SIGHUP, nullptr, &now) == 0 && now.sa_handler == SIG_IGN) {
    sigdelset(&handled, SIGHUP);
  }
  sigprocmask(SIG_BLOCK, &handled, &earlier);
  // If SIGCHLD is ignored, children vanish without a status.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  // The ranks die with the launcher, so it must outlive the reader of its output.
  const auto on_broken_pipe = std::signal(SIGPIPE, SIG_IGN);
  const absl::Cleanup restore = [&] {
    std::signal(SIGPIPE, on_broken_pipe);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &earlier, nullptr);
  };
  const Descriptor signals(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));

  for (int count = 0;; ++count) {
    Attempt attempt(settled, signals);
    ABSL_ASSIGN_OR_RETURN(const int code, attempt.Run([&](int local_rank) {
      std::signal(SIGPIPE, on_broken_pipe);
      sigprocmask(SIG_SETMASK, &earlier, nullptr);
      SetVariables(settled, local_rank, count);
      return rank_main();
    }));
    if (count == options.restarts || attempt.signalled() || !WorthRestarting(code)) return code;
    std::cerr << absl::StrCat(program_invocation_short_name, ": restarting the job (", count + 1,
                              " of ", options.restarts, ")\n");
    // The old job must have gone from the other machines too.
    if (options.machines > 1) absl::SleepFor(2 * kGrace);
  }
}

absl::StatusOr<int> Launch(const std::vector<std::string>& command, const LaunchOptions& options) {
  if (command.empty()) return base::UsageError("no command was given");
  std::vector<std::string> words = command;
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return internal::Fork(
      [&] {
        execvp(argv[0], argv.data());
        std::cerr << absl::StrCat("cannot run ", command[0], ": ", std::strerror(errno), "\n");
        return kNotStarted;
      },
      options);
}

}  // namespace baton::dist
