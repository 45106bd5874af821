#include "baton/dist/internal/environment.h"

#include <map>

#include "baton/base/testing/testing.h"

namespace baton::dist::internal {
namespace {

using ::baton::testing::Fails;
using Map = std::map<std::string, std::string>;

absl::StatusOr<Environment> Read(Map changes, const Map& base = {}) {
  changes.insert(base.begin(), base.end());
  return ReadEnvironment([&](const std::string& name) -> std::optional<std::string> {
    if (changes[name].empty()) return std::nullopt;
    return changes[name];
  });
}

const Map kTorchrun = {
    {"RANK", "3"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "node1"}, {"MASTER_PORT", "29500"}};
const Map kSlurm = {{"SLURM_PROCID", "5"},
                    {"SLURM_STEP_NUM_TASKS", "8"},
                    {"SLURM_STEP_NUM_NODES", "2"},
                    {"SLURM_JOB_ID", "1234"},
                    {"SLURM_STEP_NODELIST", "r[2,4]gpu[03-06,09]-ib,cpu1"}};

TEST(EnvironmentTest, WithoutVariablesThereIsOneProcess) {
  EXPECT_FALSE(Read({})->launched);
  EXPECT_FALSE(Read({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}})->launched);
}

TEST(EnvironmentTest, Torchrun) {
  EXPECT_EQ(Read(kTorchrun)->rank, 3);
  EXPECT_FALSE(Read({{"LOCAL_WORLD_SIZE", "2"}}, kTorchrun)->one_machine);
  EXPECT_TRUE(Read({{"LOCAL_WORLD_SIZE", "4"}}, kTorchrun)->one_machine);
  EXPECT_TRUE(Read({{"TORCHELASTIC_USE_AGENT_STORE", "True"}}, kTorchrun)->agent_store);
}

TEST(EnvironmentTest, Slurm) {
  ASSERT_OK_AND_ASSIGN(const Environment env, Read(kSlurm));
  EXPECT_EQ(env.rank, 5);
  EXPECT_EQ(env.size, 8);
  EXPECT_EQ(env.master_addr, "r2gpu03-ib");
  EXPECT_FALSE(env.one_machine);
  EXPECT_NE(env.master_port, Read({{"SLURM_JOB_ID", "1235"}}, kSlurm)->master_port);
  EXPECT_EQ(Read({{"MASTER_PORT", "7000"}}, kSlurm)->master_port, 7000);
}

TEST(EnvironmentTest, MalformedVariablesAreNamed) {
  EXPECT_THAT(Read({{"RANK", "4"}}, kTorchrun),
              Fails("RANK is '4', but must be a number from 0 to 3"));
  EXPECT_THAT(Read({{"WORLD_SIZE", "two"}}, kTorchrun), Fails("WORLD_SIZE is 'two'"));
  EXPECT_THAT(Read({{"MASTER_PORT", "70000"}}, kTorchrun), Fails("MASTER_PORT is '70000'"));
  EXPECT_THAT(Read({{"MASTER_ADDR", ""}}, kTorchrun), Fails("MASTER_ADDR is not set"));
  EXPECT_THAT(Read({{"SLURM_PROCID", "-1"}}, kSlurm), Fails("SLURM_PROCID is '-1'"));
}

}  // namespace
}  // namespace baton::dist::internal
