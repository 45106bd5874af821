// The `main` of a program that runs as several ranks.
//
//   int main(int argc, char** argv) {
//     return dist::Main(argc, argv, /*processes=*/2, {}, [](const dist::World& world) {
//       return Train(world);
//     });
//   }
#ifndef BATON_DIST_MAIN_H_
#define BATON_DIST_MAIN_H_

#include <functional>

#include "absl/status/status.h"
#include "baton/dist/world.h"

namespace baton::dist {

// If a launcher started this process, joins that job and runs `rank_main` as one rank. Otherwise
// starts this program again, with the same arguments, as `processes` ranks, and waits for them. If
// `processes` is 1, this process is itself the only rank. Call this before the process starts any
// thread.
//
// Returns the exit status for `main`, as `base::ExitCode` gives it. An error or an exception on any
// rank ends the job, and is printed once on each machine. When a job of several ranks fails after
// they have joined, each rank exits here instead of returning.
int Main(int argc, char** argv, int processes, const WorldOptions& options,
         const std::function<absl::Status(const World&)>& rank_main);

}  // namespace baton::dist

#endif  // BATON_DIST_MAIN_H_
