#include "baton/dist/internal/environment.h"

#include <cstdlib>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace baton::dist::internal {
namespace {

constexpr int kMostRanks = 1 << 20;

absl::StatusOr<std::string> Text(const Variables& variables, const std::string& name) {
  if (auto value = variables(name)) return *value;
  return absl::InvalidArgumentError(absl::StrCat(
      name, " is not set; a rank needs RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"));
}

absl::StatusOr<int> Number(const Variables& variables, const std::string& name, int low, int high) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, Text(variables, name));
  int value = 0;
  if (absl::SimpleAtoi(text, &value) && value >= low && value <= high) return value;
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is '", text, "', but must be a number from ", low, " to ", high));
}

// Returns the first host of a Slurm node list: "gpu03-ib" for "gpu[03-06,09]-ib,cpu1".
std::string FirstHost(std::string_view list) {
  std::string host;
  for (size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    host += list.substr(i + 1, list.find_first_of("-,]", i) - i - 1);
    i = std::min(list.find(']', i), list.size());
  }
  return host;
}

absl::StatusOr<Environment> FromTorchrun(const Variables& variables) {
  Environment env;
  env.launched = true;
  ABSL_ASSIGN_OR_RETURN(env.size, Number(variables, "WORLD_SIZE", 1, kMostRanks));
  ABSL_ASSIGN_OR_RETURN(env.rank, Number(variables, "RANK", 0, env.size - 1));
  if (env.size == 1) return env;
  ABSL_ASSIGN_OR_RETURN(env.master_addr, Text(variables, "MASTER_ADDR"));
  ABSL_ASSIGN_OR_RETURN(env.master_port, Number(variables, "MASTER_PORT", 1, 65535));
  env.one_machine = env.master_addr == "localhost" || env.master_addr == "::1" ||
                    absl::StartsWith(env.master_addr, "127.");
  if (variables("LOCAL_WORLD_SIZE")) {
    ABSL_ASSIGN_OR_RETURN(const int local, Number(variables, "LOCAL_WORLD_SIZE", 1, env.size));
    env.one_machine |= local == env.size;
  }
  env.machine = variables("GROUP_RANK").value_or("");
  env.agent_store = variables("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return env;
}

absl::StatusOr<Environment> FromSlurm(const Variables& variables) {
  Environment env;
  env.launched = true;
  ABSL_ASSIGN_OR_RETURN(env.size, Number(variables, "SLURM_STEP_NUM_TASKS", 1, kMostRanks));
  ABSL_ASSIGN_OR_RETURN(env.rank, Number(variables, "SLURM_PROCID", 0, env.size - 1));
  env.one_machine = variables("SLURM_STEP_NUM_NODES") == "1";
  env.machine = variables("SLURM_NODEID").value_or("");
  env.master_addr =
      variables("MASTER_ADDR").value_or(FirstHost(variables("SLURM_STEP_NODELIST").value_or("")));
  if (variables("MASTER_PORT")) {
    ABSL_ASSIGN_OR_RETURN(env.master_port, Number(variables, "MASTER_PORT", 1, 65535));
    return env;
  }
  // Every rank of the job must derive the same port, and jobs that share a machine should not.
  uint64_t job = 0;
  uint64_t step = 0;
  if (!absl::SimpleAtoi(variables("SLURM_JOB_ID").value_or(""), &job) ||
      !absl::SimpleAtoi(variables("SLURM_STEP_ID").value_or("0"), &step)) {
    return absl::InvalidArgumentError(
        "SLURM_JOB_ID or SLURM_STEP_ID is no number; set MASTER_PORT");
  }
  env.master_port = static_cast<int>(15000 + (job * 31 + step) % 14000);
  return env;
}

}  // namespace

std::optional<std::string> ProcessVariable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

absl::StatusOr<Environment> ReadEnvironment(const Variables& variables) {
  if (variables("RANK")) return FromTorchrun(variables);
  // Only srun sets this. A batch script has SLURM_PROCID too, but is one process.
  if (variables("SLURM_STEP_NUM_TASKS").value_or("1") != "1") return FromSlurm(variables);
  return Environment();
}

}  // namespace baton::dist::internal
