#include "baton/dist/pipeline/internal/mailbox.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/testing/ranks.h"
#include "baton/partition/schedule.h"

namespace baton::dist::internal {
namespace {

using partition::Pass;
using partition::ScheduleKind;

class MailboxTest : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Ordered, MailboxTest, ::testing::Bool());

// Baton sends everything under one tag, so here Gloo too matches transfers by their order alone.
TEST_P(MailboxTest, CrossingMessagesCanBeTakenInAnyOrder) {
  testing::OnRanks(2, [](const World& world) {
    const int peer = 1 - world.rank();
    const std::string name(200, 'n');
    const auto letter = [&](int from, int i) {
      return module::Values{
          {at::full({i, 2}, 10.0 * from + i, world.device()).requires_grad_(), {}},
          {{name, at::arange(i)}}};
    };
    ASSERT_OK_AND_ASSIGN(const auto mailbox,
                         Mailbox::Create(world.group(), world.device(), GetParam(), {peer}));
    mailbox->Expect(peer, 12);
    for (int i = 0; i < 12; ++i)
      ASSERT_OK(mailbox->Send(peer, {false, 1, i}, letter(world.rank(), i)));
    for (int i = 11; i >= 0; --i) {
      ASSERT_OK_AND_ASSIGN(const auto got, mailbox->Take(peer, {false, 1, i}));
      EXPECT_TRUE(got.positional[0].equal(letter(peer, i).positional[0]));
      EXPECT_TRUE(got.positional[0].requires_grad());
      EXPECT_FALSE(got.positional[1].defined());
      EXPECT_TRUE(got.named.at(name).equal(at::arange(i)));
    }
    EXPECT_THAT(mailbox->Take(peer, {true, 0, 0}), testing::Fails("never sends"));
    EXPECT_OK(mailbox->Drain());
  });
}

// NCCL's rules: a rank's transfers on one communicator and peer run in the order posted, each only
// when the peer's next is its other half. The ranks post as the mailbox does: a send when its
// action ends, and when a message is needed, the receives up to it in the order of the envelopes.
bool RunsToTheEnd(const partition::Schedule& schedule, int lanes) {
  struct Transfer {
    Address address;
    bool is_send;
  };
  std::map<std::tuple<int, int, int>, std::deque<Transfer>> streams;  // By rank, peer and lane.
  std::map<std::pair<int, int>, std::deque<Address>> envelopes;
  std::set<Address> posted;
  std::set<Address> arrived;
  const auto lane = [&](int from, int to) { return Mailbox::LaneOf(from, to) % lanes; };
  std::vector<size_t> next(schedule.ranks());

  const auto advance = [&](int rank) {
    if (next[rank] == schedule.actions[rank].size()) return false;
    const auto [pass, stage, microbatch] = schedule.actions[rank][next[rank]];
    const bool back = pass != Pass::kForward;
    const auto holder = [&](int other) {
      const bool exists = pass != Pass::kWeight && other >= 0 && other < schedule.stages();
      return exists ? schedule.stage_ranks[other] : rank;
    };
    const Address needed = {back, stage, microbatch};
    if (const int from = holder(back ? stage + 1 : stage - 1); from != rank) {
      auto& waiting = envelopes[{from, rank}];
      if (!posted.contains(needed) && !waiting.empty()) {
        streams[{rank, from, lane(from, rank)}].push_back({waiting.front(), false});
        posted.insert(waiting.front());
        waiting.pop_front();
        return true;
      }
      if (!arrived.contains(needed)) return false;
    }
    const Address made = {back, back ? stage - 1 : stage + 1, microbatch};
    if (const int to = holder(made.stage); to != rank) {
      streams[{rank, to, lane(rank, to)}].push_back({made, true});
      envelopes[{rank, to}].push_back(made);
    }
    ++next[rank];
    return true;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (int rank = 0; rank < schedule.ranks(); ++rank) {
      while (advance(rank)) moved = true;
    }
    for (auto& [key, own] : streams) {
      auto& other = streams[{std::get<1>(key), std::get<0>(key), std::get<2>(key)}];
      while (!own.empty() && !other.empty() && own[0].is_send != other[0].is_send) {
        if (own[0].address != other[0].address) return false;
        arrived.insert(own[0].address);
        own.pop_front();
        other.pop_front();
        moved = true;
      }
    }
  }
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    if (next[rank] < schedule.actions[rank].size()) return false;
  }
  return std::ranges::all_of(streams, [](const auto& stream) { return stream.second.empty(); });
}

TEST(OrderedTransfersTest, NoScheduleDeadlocksOrMismatches) {
  for (const auto [kind, chunks] :
       {std::pair(ScheduleKind::kGPipe, 1), std::pair(ScheduleKind::kOneFOneB, 1),
        std::pair(ScheduleKind::kInterleaved, 2), std::pair(ScheduleKind::kInterleaved, 3),
        std::pair(ScheduleKind::kZbH1, 1), std::pair(ScheduleKind::kZbH2, 1),
        std::pair(ScheduleKind::kZbV, 2)}) {
    for (int ranks = 2; ranks <= 8; ++ranks) {
      for (int count = 1; count <= 20; ++count) {
        SCOPED_TRACE(absl::StrCat(static_cast<int>(kind), " ", ranks, " ", count));
        ASSERT_OK_AND_ASSIGN(const auto schedule,
                             partition::MakeSchedule(kind, ranks, count, chunks));
        ASSERT_TRUE(RunsToTheEnd(schedule, 2));
        ASSERT_TRUE(RunsToTheEnd(partition::ForwardOnly(schedule.stage_ranks, count), 2));
      }
    }
  }
}

TEST(OrderedTransfersTest, OneCommunicatorForBothDirectionsWouldDeadlock) {
  EXPECT_FALSE(RunsToTheEnd(*partition::MakeSchedule(partition::ScheduleKind::kOneFOneB, 2, 4), 1));
}

}  // namespace
}  // namespace baton::dist::internal
