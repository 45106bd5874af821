// Starting a machine's ranks as child processes, with the variables that torchrun sets.
//
//   ABSL_ASSIGN_OR_RETURN(int exit_code, dist::Launch({"./train", "--steps=9"}, {.processes = 4}));
//
// If a rank fails, the others get 4 s to end by themselves and are then killed. Signals to the
// launcher are forwarded. If the launcher dies, even by SIGKILL, so do its ranks.
#ifndef BATON_DIST_LAUNCHER_H_
#define BATON_DIST_LAUNCHER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::dist {

struct LaunchOptions {
  // On each machine.
  int processes = 1;
  int machines = 1;
  int machine_rank = 0;
  // Where rank 0 runs. On one machine, port 0 means any free one.
  std::string master_addr = "127.0.0.1";
  int master_port = 0;
  // Whether to put "[rank N] " before each line of output, and to say which rank exited badly.
  bool label = true;
  // How many times a failed job starts again. Bad usage and a stop on a signal are not failures.
  int restarts = 0;
};

// Runs `command`, looked up on PATH, and returns the job's exit status: 0, or that of the first
// rank to end badly (1 if it crashed). Call it before the process starts any thread.
absl::StatusOr<int> Launch(const std::vector<std::string>& command, const LaunchOptions& options);

namespace internal {

// The same, with each rank a copy of this process that exits with the result of `rank_main`.
absl::StatusOr<int> Fork(const std::function<int()>& rank_main, const LaunchOptions& options);

}  // namespace internal
}  // namespace baton::dist

#endif  // BATON_DIST_LAUNCHER_H_
