#include "baton/dist/internal/retired_backends.h"

#include <iostream>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "absl/status/status_macros.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/session.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist::internal {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// Says on stderr how it ends. Like NCCL's, it aborts if it is destroyed without a shutdown.
class TellingBackend final : public c10d::Backend {
 public:
  explicit TellingBackend(std::string name) : Backend(0, 2), name_(std::move(name)) {}
  ~TellingBackend() override {
    if (!shut_down_) std::cerr << name_ + " aborted\n";
  }
  void shutdown() override {
    shut_down_ = true;
    std::cerr << name_ + " shut down\n";
  }

 private:
  std::string name_;
  bool shut_down_ = false;
};

// Leaves a backend of both ranks as a dropped group does. Only rank 0's is named in the output.
void Retire(const World& world, const std::string& name) {
  Session& session = GroupAccess::session(world.group());
  session.retired.Add(name, 2, c10::make_intrusive<TellingBackend>(world.rank() == 0 ? name : "-"));
}

testing::Outcome RunPair(const std::function<absl::Status(const World&)>& body) {
  return testing::RunJob({.processes = 2, .label = false},
                         [&](const World& world) {
                           GroupAccess::session(world.group()).use_nccl = true;
                           return body(world);
                         },
                         {.device = c10::kCPU});
}

TEST(RetiredBackendsTest, AJobThatSucceedsShutsThemDownByName) {
  const testing::Outcome outcome = RunPair([](const World& world) {
    Retire(world, "second");
    Retire(world, "first");
    return absl::OkStatus();
  });
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.errors, ::testing::ContainsRegex("first shut down.*second shut down"));
  EXPECT_THAT(outcome.errors, Not(HasSubstr("aborted")));
}

TEST(RetiredBackendsTest, AnErrorIsReportedWithoutWaitingForThem) {
  const testing::Outcome outcome = RunPair([](const World& world) {
    Retire(world, "pending");
    return world.rank() == 0 ? absl::ResourceExhaustedError("no memory") : absl::OkStatus();
  });
  EXPECT_THAT(outcome.errors, HasSubstr("rank 0 failed first: no memory"));
  EXPECT_THAT(outcome.errors, Not(HasSubstr("pending")));
}

TEST(RetiredBackendsTest, ANewGroupShutsDownThoseThatAllMembersHaveDropped) {
  const testing::Outcome outcome = RunPair([](const World& world) -> absl::Status {
    Retire(world, "dropped by both");
    if (world.rank() == 0) Retire(world, "dropped by one");
    ABSL_RETURN_IF_ERROR(world.group().Duplicate().status());
    ABSL_RETURN_IF_ERROR(world.group().Barrier());
    return absl::AbortedError("so that the job's end shuts nothing down");
  });
  EXPECT_THAT(outcome.errors, HasSubstr("dropped by both shut down"));
  EXPECT_THAT(outcome.errors, Not(HasSubstr("dropped by one")));
}

TEST(RetiredBackendsTest, OneThatTheProgramHoldsIsNotOffered) {
  RetiredBackends retired;
  auto held = c10::make_intrusive<TellingBackend>("held");
  retired.Add("held", 1, held);
  EXPECT_EQ(retired.Offer(), "");
  held.reset();
  EXPECT_EQ(retired.Offer(), "held\n");
}

}  // namespace
}  // namespace baton::dist::internal
