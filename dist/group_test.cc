#include "baton/dist/group.h"

#include <sched.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "baton/base/affinity.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/launcher.h"
#include "baton/dist/mesh.h"
#include "baton/dist/testing/ranks.h"

namespace baton::dist {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::OnRanks;
using ::testing::ElementsAre;

class GroupTest : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Sizes, GroupTest, ::testing::Values(1, 3));

TEST_P(GroupTest, Collectives) {
  OnRanks(GetParam(), [](const World& world) {
    const Group& group = world.group();
    const int n = group.size();
    const auto own = [&](int rank) {
      return (at::arange(6.0, world.device()).view({2, 3}) + rank).t();  // Not contiguous.
    };
    const at::Tensor sum = own(group.rank());
    const at::Tensor most = own(group.rank());
    const at::Tensor copy = own(group.rank()).to(at::kBFloat16);
    const at::Tensor all = at::empty({n, 3, 2}, world.device());
    Work summing = group.AllReduceAsync(sum);
    ASSERT_OK(group.AllReduce(most, Reduction::kMax));
    ASSERT_OK(group.Broadcast(copy, n - 1));
    ASSERT_OK(group.AllGather(all, own(group.rank())));
    ASSERT_OK(summing.Wait());
    ASSERT_OK(group.Barrier());

    EXPECT_TRUE(sum.equal(own(0) * n + n * (n - 1) / 2));
    EXPECT_TRUE(most.equal(own(n - 1)));
    EXPECT_TRUE(copy.to(at::kFloat).equal(own(n - 1)));
    for (int rank = 0; rank < n; ++rank) EXPECT_TRUE(all[rank].equal(own(rank)));

    ASSERT_OK_AND_ASSIGN(const auto texts, group.AllGatherBytes(std::string(group.rank(), 'x')));
    for (int rank = 0; rank < n; ++rank) EXPECT_EQ(texts[rank], std::string(rank, 'x'));
    EXPECT_EQ(*group.BroadcastBytes(group.rank() == 0 ? "text" : "", 0), "text");
    EXPECT_OK(group.backend());
  });
}

// With fewer rows than ranks, with uneven shares, and with even ones.
TEST_P(GroupTest, RowsAreScatteredAndGatheredInPlace) {
  OnRanks(GetParam(), [](const World& world) {
    const Group& group = world.group();
    const int n = group.size();
    for (const int64_t rows : {2, 7, 6}) {
      const at::Tensor base = at::arange(2 * rows, world.device()).view({rows, 2}).to(at::kFloat);
      const at::Tensor sum = base * n + n * (n - 1) / 2;
      const at::Tensor tensor = base + group.rank();
      ASSERT_OK(group.ReduceScatterRowsAsync(tensor).Wait());
      EXPECT_TRUE(group.RowsOf(tensor, group.rank()).equal(group.RowsOf(sum, group.rank())));
      ASSERT_OK(group.AllGatherRowsAsync(tensor).Wait());
      EXPECT_TRUE(tensor.equal(sum));
    }
    EXPECT_THAT(group.AllGatherRowsAsync(at::ones({2, 3}).t()).Wait(), Fails("contiguous"));
  });
}

TEST(GroupTest, OnlyTheThreadsOfGloosDevicesYieldToOthers) {
  const sched_param none = {};
  if (sched_setscheduler(0, SCHED_BATCH, &none) != 0) GTEST_SKIP() << "no SCHED_BATCH here";
  ASSERT_EQ(sched_setscheduler(0, SCHED_OTHER, &none), 0);
  OnRanks(2, [](const World& world) {
    ASSERT_OK(world.group().Barrier());
    std::set<std::string> yielding;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      if (sched_getscheduler(std::stoi(task.path().filename())) != SCHED_BATCH) continue;
      std::string name;
      std::ifstream(task.path() / "comm") >> name;
      yielding.insert(name);
    }
    EXPECT_EQ(sched_getscheduler(0), SCHED_OTHER);
    // LibTorch 2.10's Gloo leaves that thread with the program's name.
    EXPECT_THAT(yielding, ElementsAre(::testing::AnyOf("gloo_tcp_loop", "group_test")));
  });
}

TEST(GroupTest, MessagesArriveInOrder) {
  OnRanks(2, [](const World& world) {
    const Group& group = world.group();
    std::vector<Work> sends;
    sends.reserve(5);
    for (int i = 0; i < 5; ++i) sends.push_back(group.SendAsync(at::full(i, i), 1 - group.rank()));
    for (int i = 0; i < 5; ++i) {
      const at::Tensor got = at::full(i, -1);
      ASSERT_OK(group.Receive(got, 1 - group.rank()));
      EXPECT_TRUE(got.equal(at::full(i, i)));
    }
    for (Work& send : sends) EXPECT_OK(send.Wait());
    EXPECT_THAT(group.AllGather(at::ones({2, 1}), at::ones(1).to_sparse()), Fails("dense"));
    EXPECT_THAT(group.Send(at::ones(1), 2), Fails("rank 2: the group has 2"));
    EXPECT_THAT(group.Send(at::ones(1), group.rank()), Fails("to itself"));
    EXPECT_THAT(group.Subgroup({1 - group.rank()}), Fails("include the caller's"));
  });
}

TEST(MeshTest, HasAGroupAlongEachAxis) {
  OnRanks(6, [](const World& world) {
    EXPECT_THAT(
        Mesh::Create(world, 4),
        Fails("a pipeline of 4 does not divide 6 ranks; the nearest that does is a pipeline of 3"));
    ASSERT_OK_AND_ASSIGN(const Mesh mesh, Mesh::Create(world, 3));
    EXPECT_EQ(mesh.WorldRank(mesh.pipeline().rank(), mesh.data().rank()), world.rank());
    const auto name = [](int rank) { return std::to_string(rank); };
    const int replica = world.rank() % 2;
    EXPECT_THAT(*mesh.pipeline().AllGatherBytes(name(world.rank())),
                ElementsAre(name(replica), name(replica + 2), name(replica + 4)));
    EXPECT_THAT(*mesh.data().AllGatherBytes(name(world.rank())),
                ElementsAre(name(world.rank() - replica), name(world.rank() - replica + 1)));
  });
}

// The addresses on which this process listens, as the kernel prints them.
std::multiset<std::string> ListeningAddresses() {
  std::set<std::string> own;
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    own.insert(std::filesystem::read_symlink(fd, gone));
  }
  std::multiset<std::string> addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream file(table);
    for (std::string line; std::getline(file, line);) {
      std::istringstream words(line);
      const std::vector<std::string> field(std::istream_iterator<std::string>(words), {});
      if (field[3] == "0A" && own.contains("socket:[" + field[9] + "]")) {
        addresses.insert(field[1].substr(0, field[1].find(':')));
      }
    }
  }
  return addresses;
}

TEST(WorldTest, RanksShareCoresOnlyWhereTheirAffinitiesMeet) {
  const std::vector<int> cores = base::internal::AllowedCores();
  if (cores.size() < 2) GTEST_SKIP() << "needs two cores";
  const auto code = internal::Fork(
      [&] {
        const int rank = std::stoi(getenv("RANK"));
        base::internal::SetAffinity(0, {cores[rank % 2]});
        const World world = World::FromEnvironment().value();
        const auto [sharer, sharers] = internal::CoreSharersOf(world);
        const bool right = sharer == rank / 2 && sharers == (rank == 1 ? 1 : 2);
        return world.Finish(absl::OkStatus()).ok() && right ? 0 : 1;
      },
      {.processes = 3});
  EXPECT_EQ(code.value_or(-1), 0);
  OnRanks(3, [](const World& world) {
    EXPECT_EQ(internal::CoreSharersOf(world).rank, world.rank());
    EXPECT_EQ(internal::CoreSharersOf(world).size, 3);
  });
}

TEST(WorldTest, AJobOnOneMachineListensOnLoopbackOnly) {
  OnRanks(2, [](const World& world) {
    EXPECT_EQ(world.local_size(), 2);
    EXPECT_EQ(world.local_rank(), world.rank());
    const auto addresses = ListeningAddresses();
    EXPECT_GE(addresses.size(), world.rank() == 0 ? 2 : 1);
    EXPECT_THAT(addresses, ::testing::Each("0100007F"));
  });
}

}  // namespace
}  // namespace baton::dist
