#include "baton/dist/pipeline/internal/transfer_order.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/base/testing/testing.h"

namespace baton::dist::internal {
namespace {

using partition::Action;
using partition::Pass;
using partition::Schedule;
using partition::ScheduleKind;
using Steps = std::vector<ScheduleStep>;

// The message that `action` takes, if `step` is -1, or makes, if it is 1, between two ranks.
std::optional<Transfer> Crossing(const Schedule& schedule, const Action& action, int step) {
  const bool back = action.pass != Pass::kForward;
  const int other = action.stage + (back ? -step : step);
  if (action.pass == Pass::kWeight || other < 0 || other >= schedule.stages()) return std::nullopt;
  const auto [source, target] =
      step > 0 ? std::pair(action.stage, other) : std::pair(other, action.stage);
  const Transfer transfer = {{back, target, action.microbatch},
                             schedule.stage_ranks[source],
                             schedule.stage_ranks[target]};
  return transfer.from == transfer.to ? std::nullopt : std::optional(transfer);
}

Steps InOneOrder(const Schedule& schedule, int rank) {
  return OrderTransfers(schedule, rank).value();
}

// The obvious order: a send when its action ends, and when a message is needed, the receives up to
// it in the order in which they are sent.
Steps OnDemand(const Schedule& schedule, int rank) {
  std::map<int, std::deque<Transfer>> due;
  for (const auto& actions : schedule.actions) {
    for (const Action& action : actions) {
      const auto made = Crossing(schedule, action, 1);
      if (made && made->to == rank) due[made->from].push_back(*made);
    }
  }
  Steps steps;
  std::set<Address> posted;
  for (const Action& action : schedule.actions[rank]) {
    const auto needed = Crossing(schedule, action, -1);
    for (; needed && !posted.contains(needed->address); due[needed->from].pop_front()) {
      steps.emplace_back(due[needed->from].front());
      posted.insert(due[needed->from].front().address);
    }
    steps.emplace_back(action);
    if (const auto made = Crossing(schedule, action, 1)) steps.emplace_back(*made);
  }
  return steps;
}

enum class DeviceWaits { kNever, kBeforeActions, kAlways };

struct Rules {
  DeviceWaits waits;
  // Whether each direction between two ranks has its own communicator.
  bool two_lanes = false;
  // Whether two replicas sum a stage's gradients in its last weight pass.
  bool early_sums = false;
};

// A model of the mailbox under NCCL's rules. A rank's operations on one communicator run in the
// order posted, each only when the peer's next is its other half. A receive is posted only once its
// envelope has been sent. A device-wide wait lasts until all that the rank has posted has run.
class Model {
 public:
  // Takes a schedule for each of one or two replicas.
  Model(const std::vector<Schedule>& replicas, Steps (*order)(const Schedule&, int), Rules rules)
      : rules_(rules), length_(replicas[0].ranks()) {
    for (const Schedule& schedule : replicas) {
      for (int rank = 0; rank < length_; ++rank) {
        ranks_.push_back({.schedule = &schedule, .steps = order(schedule, rank)});
      }
    }
  }

  bool RunsToTheEnd() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
        for (; Advance(rank); ++ranks_[rank].next) moved = true;
      }
      for (auto& [key, own] : streams_) {
        const auto [rank, peer, lane] = key;
        auto& other = streams_[{peer, rank, lane}];
        for (; !own.empty() && !other.empty() && own[0] == other[0]; moved = true) {
          for (const int each : {rank, peer}) {
            if (lane != kSumLane) ranks_[each].carried.insert(own[0]);
            --ranks_[each].pending;
          }
          own.pop_front();
          other.pop_front();
        }
      }
    }
    return std::ranges::all_of(
        ranks_, [](const Rank& rank) { return rank.next == rank.steps.size() && !rank.pending; });
  }

 private:
  static constexpr int kSumLane = 2;

  struct Rank {
    const Schedule* schedule;
    Steps steps;
    size_t next = 0;
    int pending = 0;
    std::set<Address> made;
    std::set<Address> carried;
    std::map<int, int> weight_passes;
  };

  void Post(int rank, int peer, int lane, Address address) {
    streams_[{rank, peer, lane}].push_back(address);
    ++ranks_[rank].pending;
  }

  bool Advance(int rank) {
    Rank& own = ranks_[rank];
    if (own.next == own.steps.size()) return false;
    if (const auto* transfer = std::get_if<Transfer>(&own.steps[own.next])) {
      const int first = rank / length_ * length_;
      const int from = first + transfer->from;
      if (!ranks_[from].made.contains(transfer->address)) return false;
      if (rules_.waits == DeviceWaits::kAlways && own.pending > 0) return false;
      Post(rank, from == rank ? first + transfer->to : from,
           rules_.two_lanes && transfer->from > transfer->to, transfer->address);
      return true;
    }
    if (rules_.waits != DeviceWaits::kNever && own.pending > 0) return false;
    const Action action = std::get<Action>(own.steps[own.next]);
    const auto needed = Crossing(*own.schedule, action, -1);
    if (needed && !own.carried.contains(needed->address)) return false;
    if (const auto made = Crossing(*own.schedule, action, 1)) own.made.insert(made->address);
    if (rules_.early_sums && (action.pass == Pass::kBackward || action.pass == Pass::kWeight) &&
        ++own.weight_passes[action.stage] == own.schedule->microbatches) {
      Post(rank, (rank + length_) % (2 * length_), kSumLane, {});
    }
    return true;
  }

  const Rules rules_;
  const int length_;
  std::vector<Rank> ranks_;
  std::map<std::tuple<int, int, int>, std::deque<Address>> streams_;  // By rank, peer and lane.
};

class EveryScheduleTest : public ::testing::TestWithParam<std::pair<ScheduleKind, int>> {};
INSTANTIATE_TEST_SUITE_P(
    KindsAndChunks, EveryScheduleTest,
    ::testing::Values(std::pair(ScheduleKind::kGPipe, 1), std::pair(ScheduleKind::kGPipe, 2),
                      std::pair(ScheduleKind::kOneFOneB, 1),
                      std::pair(ScheduleKind::kInterleaved, 2),
                      std::pair(ScheduleKind::kInterleaved, 3), std::pair(ScheduleKind::kZbH1, 1),
                      std::pair(ScheduleKind::kZbH2, 1), std::pair(ScheduleKind::kZbV, 2)));

TEST_P(EveryScheduleTest, RunsToTheEndHoweverRanksWaitForTheirDevices) {
  const auto [kind, chunks] = GetParam();
  for (int ranks = 2; ranks <= 8; ++ranks) {
    for (int count = 1; count <= 20; ++count) {
      SCOPED_TRACE(absl::StrCat(ranks, " ranks, ", count, " microbatches"));
      ASSERT_OK_AND_ASSIGN(const Schedule schedule, MakeSchedule(kind, ranks, count, chunks));
      ASSERT_OK_AND_ASSIGN(const Schedule longer, MakeSchedule(kind, ranks, count + 1, chunks));
      const Schedule forward = partition::ForwardOnly(schedule.stage_ranks, count);
      for (const auto waits :
           {DeviceWaits::kNever, DeviceWaits::kBeforeActions, DeviceWaits::kAlways}) {
        ASSERT_TRUE(Model({schedule}, InOneOrder, {waits}).RunsToTheEnd());
        ASSERT_TRUE(Model({forward}, InOneOrder, {waits}).RunsToTheEnd());
        const Rules replicas = {.waits = waits, .early_sums = true};
        ASSERT_TRUE(Model({schedule, schedule}, InOneOrder, replicas).RunsToTheEnd());
        ASSERT_TRUE(Model({longer, schedule}, InOneOrder, replicas).RunsToTheEnd());
      }
    }
  }
}

TEST(TransferOrderTest, ReceivingOnDemandDeadlocksUnderDeviceWideWaits) {
  for (const auto [kind, chunks] :
       {std::pair(ScheduleKind::kInterleaved, 2), std::pair(ScheduleKind::kZbH2, 1),
        std::pair(ScheduleKind::kZbV, 2)}) {
    SCOPED_TRACE(ToString(kind));
    ASSERT_OK_AND_ASSIGN(const Schedule schedule, MakeSchedule(kind, 4, 8, chunks));
    EXPECT_TRUE(Model({schedule}, OnDemand, {DeviceWaits::kNever, true}).RunsToTheEnd());
    EXPECT_FALSE(Model({schedule}, OnDemand, {DeviceWaits::kBeforeActions, true}).RunsToTheEnd());
  }
}

TEST(TransferOrderTest, AReceiveIsPostedBeforeTheActionsThatPrecedeItsUse) {
  ASSERT_OK_AND_ASSIGN(const Schedule schedule, MakeSchedule(ScheduleKind::kOneFOneB, 2, 2));
  std::vector<std::string> names;
  for (const ScheduleStep& step : InOneOrder(schedule, 1)) {
    const auto* transfer = std::get_if<Transfer>(&step);
    names.push_back(transfer == nullptr ? ToString(std::get<Action>(step))
                                        : absl::StrCat(transfer->to == 1 ? "receive " : "send ",
                                                       transfer->address.microbatch));
  }
  EXPECT_THAT(names, ::testing::ElementsAre("receive 0", "1F0", "receive 1", "1B0", "send 0", "1F1",
                                            "1B1", "send 1"));
}

}  // namespace
}  // namespace baton::dist::internal
