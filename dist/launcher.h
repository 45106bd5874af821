// Starts a machine's ranks as child processes, with the environment variables that torchrun sets.
//
//   ABSL_ASSIGN_OR_RETURN(int exit_code, dist::Launch({"./train", "--steps=9"}, {.processes = 4}));
//
// If a rank fails, the others get 4 s to end by themselves and are then killed. Signals to the
// launcher are forwarded. If the launcher dies, even by SIGKILL, so do its ranks. Their standard
// input is /dev/null.
#ifndef BATON_DIST_LAUNCHER_H_
#define BATON_DIST_LAUNCHER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::dist {

struct LaunchOptions {
  // The number of ranks on each machine.
  int processes = 1;
  // The number of machines, each of which runs a launcher, and this machine's index among them.
  int machines = 1;
  int machine_rank = 0;
  // The host and port of rank 0. Port 0 means any free port, and is allowed only on one machine.
  std::string master_addr = "127.0.0.1";
  int master_port = 0;
  // Whether to put "[rank N] " before each line of output, and to say which rank exited badly.
  bool label = true;
  // How many times to restart a failed job. Bad usage (exit status 2), a command that cannot be
  // started and a stop on a signal cause no restart.
  int restarts = 0;
};

// Runs `command`, looked up on PATH, once for each local rank, and waits for them all. Returns the
// job's exit status: 0, or the status of the first rank to end badly (1 if it crashed, and 127 if
// the command could not be started). Returns InvalidArgument if `command` is empty or an option is
// out of range. Call this before the process starts any thread.
absl::StatusOr<int> Launch(const std::vector<std::string>& command, const LaunchOptions& options);

namespace internal {

// Like `Launch`, but each rank is a fork of this process that exits with the result of `rank_main`.
absl::StatusOr<int> Fork(const std::function<int()>& rank_main, const LaunchOptions& options);

}  // namespace internal
}  // namespace baton::dist

#endif  // BATON_DIST_LAUNCHER_H_
