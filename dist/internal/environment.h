// A process's place in a job, from the variables that torchrun, Slurm or Baton's launcher set.
#ifndef BATON_DIST_INTERNAL_ENVIRONMENT_H_
#define BATON_DIST_INTERNAL_ENVIRONMENT_H_

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace baton::dist::internal {

struct Environment {
  // Whether a launcher started this process as a rank.
  bool launched = false;
  int rank = 0;
  int size = 1;
  std::string master_addr;
  int master_port = 0;
  bool one_machine = true;
  // An identifier that the ranks on one machine share. Empty if only the host's name can tell.
  std::string machine;
  // Whether torchrun's agent serves the store, and not rank 0.
  bool agent_store = false;
};

using Variables = std::function<std::optional<std::string>(const std::string& name)>;

// Returns a variable of this process's environment, or nothing if it is unset or empty.
std::optional<std::string> ProcessVariable(const std::string& name);

// Reads torchrun's variables, or else Slurm's. Without either, the job is this process alone.
// Returns InvalidArgument if a variable is missing or malformed.
absl::StatusOr<Environment> ReadEnvironment(const Variables& variables = ProcessVariable);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_INTERNAL_ENVIRONMENT_H_
