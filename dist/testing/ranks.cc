#include "baton/dist/testing/ranks.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>

#include "baton/base/testing/testing.h"
#include "baton/dist/main.h"

namespace baton::testing {

Outcome RunJob(const dist::LaunchOptions& launch,
               const std::function<absl::Status(const dist::World&)>& body,
               const dist::WorldOptions& options) {
  ::testing::internal::CaptureStderr();
  const absl::StatusOr<int> code = dist::internal::Fork(
      [&] {
        at::set_num_threads(1);
        return dist::Main(0, nullptr, 1, options, [&](const dist::World& world) {
          // Ranks that drew the same values would agree without communicating.
          at::Generator generator = at::detail::getDefaultCPUGenerator();
          generator.set_current_seed(generator.current_seed() + world.rank());
          return body(world);
        });
      },
      launch);
  std::string errors = ::testing::internal::GetCapturedStderr();
  EXPECT_OK(code);
  return {code.value_or(-1), std::move(errors)};
}

void OnRanks(int count, const std::function<void(const dist::World&)>& body,
             const dist::WorldOptions& options) {
  const auto failures = [] {
    const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
    return test->result()->total_part_count();
  };
  const int earlier = failures();
  const Outcome outcome = RunJob(
      {.processes = count, .label = false},
      [&](const dist::World& world) {
        body(world);
        std::fflush(nullptr);
        return failures() > earlier ? absl::InternalError("an assertion failed") : absl::OkStatus();
      },
      options);
  EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
}

}  // namespace baton::testing
