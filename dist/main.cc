#include "baton/dist/main.h"

#include <c10/util/Logging.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/streams.h"
#include "baton/dist/internal/environment.h"
#include "baton/dist/internal/group_access.h"
#include "baton/dist/internal/session.h"
#include "baton/dist/launcher.h"

namespace baton::dist {

int Main(int argc, char** argv, int processes, const WorldOptions& options,
         const std::function<absl::Status(const World&)>& rank_main) {
  base::internal::OpenStandardStreams();
  // Survive the end of whatever reads the output, such as a `tee` that Ctrl-C ended. Unlike
  // SIG_IGN, an empty handler is not inherited by the programs that a rank starts.
  if (struct sigaction now; sigaction(SIGPIPE, nullptr, &now) == 0 && now.sa_handler == SIG_DFL) {
    std::signal(SIGPIPE, [](int /*signal*/) {});
  }
  const char* program = program_invocation_short_name;
  const auto env = internal::ReadEnvironment();
  if (!env.ok()) return base::Report(program, env.status());
  if (!env->launched && processes != 1) {
    std::vector<std::string> command(argv, argv + argc);
    std::error_code error;
    const auto self = std::filesystem::read_symlink("/proc/self/exe", error);
    if (!error && !command.empty()) command[0] = self;
    const auto code = Launch(command, {.processes = processes, .label = false});
    return code.ok() ? *code : base::Report(program, code.status());
  }

  // When a peer dies, c10d logs a backtrace on every rank, which buries the one line that says why.
  if (!internal::ProcessVariable("TORCH_CPP_LOG_LEVEL")) FLAGS_caffe2_log_level = 2;
  const auto world = World::FromEnvironment(options);
  if (!world.ok()) {
    // All ranks find a failed precondition together, so only rank 0 reports it.
    const bool shared = absl::IsFailedPrecondition(world.status()) && env->rank != 0;
    return shared ? base::ExitCode(world.status()) : base::Report(program, world.status());
  }
  const absl::Status status = world->Finish(base::Catching([&] { return rank_main(*world); }));
  const auto& monitor = internal::GroupAccess::session(world->group()).monitor;
  if (monitor == nullptr) return base::Report(program, status);
  const int code = monitor->speaks() ? base::Report(program, status) : base::ExitCode(status);
  if (monitor->verdict().ok()) return code;
  // Threads may still be inside c10d, where destroying its statics would crash them.
  std::fflush(nullptr);
  _exit(code);
}

}  // namespace baton::dist
