// Running a test's body as a job of real processes.
//
//   TEST(SumTest, Adds) {
//     testing::OnRanks(3, [](const World& world) { EXPECT_OK(world.group().Barrier()); });
//   }
//
// The ranks are forked, so the test's own process must not have started threads: keep all tensor
// work inside the body. Each rank has a random seed of its own, derived from the test's.
#ifndef BATON_DIST_TESTING_RANKS_H_
#define BATON_DIST_TESTING_RANKS_H_

#include <functional>
#include <string>

#include "baton/dist/launcher.h"
#include "baton/dist/world.h"

namespace baton::testing {

// Runs `body` on `count` ranks, and fails the test if an assertion fails on any of them.
void OnRanks(int count, const std::function<void(const dist::World&)>& body,
             const dist::WorldOptions& options = {.timeout = absl::Seconds(120)});

struct Outcome {
  int exit_code;
  std::string errors;  // All that the job wrote to stderr.
};

// Runs `body` on each rank through `dist::Main`, for tests of how a job ends.
Outcome RunJob(const dist::LaunchOptions& launch,
               const std::function<absl::Status(const dist::World&)>& body,
               const dist::WorldOptions& options = {.timeout = absl::Seconds(120)});

}  // namespace baton::testing

#endif  // BATON_DIST_TESTING_RANKS_H_
