#include "baton/kernels/threads.h"

#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>

#include "baton/base/files.h"
#include "baton/base/testing/testing.h"

namespace baton::kernels {
namespace {

TEST(AvailableCores, FollowsAffinity) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(AvailableCores(), 1);
  }).join();
}

TEST(CgroupQuota, TakesTheTightestAncestorInVersion2) {
  const auto mount = testing::NewFolder();
  ASSERT_OK(base::CreateFolders(mount / "a/b"));
  ASSERT_OK(base::WriteFile(mount / "a/b/cpu.max", "max 100000\n"));
  EXPECT_EQ(internal::CgroupQuota(mount, "0::/a/b\n"), std::nullopt);
  ASSERT_OK(base::WriteFile(mount / "cpu.max", "800000 100000\n"));
  ASSERT_OK(base::WriteFile(mount / "a/cpu.max", "250000 100000\n"));
  EXPECT_EQ(internal::CgroupQuota(mount, "0::/a/b\n"), 2.5);
  EXPECT_EQ(internal::CgroupQuota(mount, "0::/elsewhere\n"), 8);
}

TEST(CgroupQuota, ReadsVersion1) {
  const auto mount = testing::NewFolder();
  const auto group = mount / "cpu,cpuacct/job";
  const char* membership = "5:cpuset:/\n4:cpu,cpuacct:/job\n";
  ASSERT_OK(base::CreateFolders(group));
  ASSERT_OK(base::WriteFile(group / "cpu.cfs_period_us", "100000\n"));
  ASSERT_OK(base::WriteFile(group / "cpu.cfs_quota_us", "-1\n"));
  EXPECT_EQ(internal::CgroupQuota(mount, membership), std::nullopt);
  ASSERT_OK(base::WriteFile(group / "cpu.cfs_quota_us", "300000\n"));
  EXPECT_EQ(internal::CgroupQuota(mount, membership), 3);
}

TEST(ShareThreads, UsesEveryCoreOnceAndGivesEveryRankOne) {
  const int cores = AvailableCores();
  for (const int ranks : {1, 2, 3, cores + 1}) {
    int total = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const int threads = ShareThreads(rank, ranks);
      EXPECT_EQ(at::get_num_threads(), threads);
      total += threads;
    }
    EXPECT_EQ(total, std::max(cores, ranks));
  }
  EXPECT_EQ(ShareThreads(0, 64, 2), 2);
}

// The fewest cores on which any thread of the process may run.
int NarrowestAffinity() {
  int fewest = CPU_SETSIZE;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    cpu_set_t mask{};
    sched_getaffinity(std::stoi(task.path().filename()), sizeof(mask), &mask);
    fewest = std::min(fewest, CPU_COUNT(&mask));
  }
  return fewest;
}

// Exits with 0 if one rank keeps OpenMP's binding and uses every core, and two ranks are unbound.
// If OpenMP binds the threads `together`, one rank must be unbound too.
void ShareBoundThreads(bool together) {
  const int cores = std::stoi(getenv("CORES"));
  const auto work = [] { at::ones({1 << 20}).sum(); };
  work();
  const bool alone = ShareThreads(0, 1) == cores && NarrowestAffinity() == (together ? cores : 1);
  ShareThreads(0, 2, cores + 1);
  work();
  std::_Exit(alone && NarrowestAffinity() >= cores ? 0 : 1);
}

class BoundThreads : public ::testing::TestWithParam<const char*> {};

TEST_P(BoundThreads, UseEveryCoreAndAreUnboundWhereTheyWouldCollide) {
  // This style runs the statement in a new process, whose OpenMP reads the variables. That process
  // runs these lines too, so they must not overwrite the count.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("CORES", std::to_string(AvailableCores()).c_str(), /*overwrite=*/0);
  setenv("OMP_PLACES", "threads", 1);
  setenv("OMP_PROC_BIND", GetParam(), 1);
  EXPECT_EXIT(ShareBoundThreads(GetParam() == std::string("master")), ::testing::ExitedWithCode(0),
              "");
  unsetenv("OMP_PLACES");
  unsetenv("OMP_PROC_BIND");
}

INSTANTIATE_TEST_SUITE_P(Policies, BoundThreads, ::testing::Values("close", "spread", "master"));

}  // namespace
}  // namespace baton::kernels
