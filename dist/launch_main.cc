// The `launch` tool: starts a command as the ranks of a job.

#include <string>

#include "absl/flags/flag.h"
#include "baton/base/command_line.h"
#include "baton/dist/launcher.h"

ABSL_FLAG(int, nproc, 1, "Ranks on this machine.");
ABSL_FLAG(int, nnodes, 1, "Machines, each running this tool with the same --nproc.");
ABSL_FLAG(int, node_rank, 0, "This machine's number, from 0.");
ABSL_FLAG(std::string, master_addr, "", "The host of machine 0. Needed with several machines.");
ABSL_FLAG(int, master_port, 0,
          "Its port. By default any free one, or 29500 with several machines.");
ABSL_FLAG(int, max_restarts, 0, "How many times to start a failed job again.");
ABSL_FLAG(bool, label, true, "Whether to put [rank N] before each line of output.");

int main(int argc, char** argv) {
  namespace base = baton::base;
  const auto command = base::ParseCommandLine(
      argc, argv,
      "Starts ranks with the variables that torchrun sets.\n\n"
      "  launch --nproc=N [--nnodes --node_rank --master_addr --master_port] -- COMMAND...");
  baton::dist::LaunchOptions options = {.processes = absl::GetFlag(FLAGS_nproc),
                                        .machines = absl::GetFlag(FLAGS_nnodes),
                                        .machine_rank = absl::GetFlag(FLAGS_node_rank),
                                        .master_port = absl::GetFlag(FLAGS_master_port),
                                        .label = absl::GetFlag(FLAGS_label),
                                        .restarts = absl::GetFlag(FLAGS_max_restarts)};
  if (const std::string host = absl::GetFlag(FLAGS_master_addr); !host.empty()) {
    options.master_addr = host;
  } else if (options.machines > 1) {
    return base::Report("launch", base::UsageError("several machines need --master_addr"));
  }
  if (options.machines > 1 && options.master_port == 0) options.master_port = 29500;

  std::error_code ignored;
  std::filesystem::current_path(base::CallerPath("."), ignored);
  const absl::StatusOr<int> code = baton::dist::Launch(command, options);
  return code.ok() ? *code : base::Report("launch", code.status());
}
