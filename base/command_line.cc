#include "baton/base/command_line.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "baton/base/streams.h"
#include "baton/base/text.h"

namespace baton::base {
namespace {

constexpr std::string_view kExitCodePayload = "baton/exit_code";
constexpr int kUsageExitCode = 2;

absl::Status WithExitCode(absl::Status status, int code) {
  status.SetPayload(kExitCodePayload, absl::Cord(absl::StrCat(code)));
  return status;
}

// Abseil exits with 1 both after help and on a bad flag. While it parses, an `atexit` handler exits
// with this code instead. -1 turns the handler off.
int exit_code_while_parsing = -1;

void ReplaceExitCode() {
  if (exit_code_while_parsing < 0) return;
  std::cout.flush();
  std::fflush(nullptr);
  _exit(exit_code_while_parsing);
}

}  // namespace

std::vector<std::string> ParseCommandLine(int argc, char** argv, std::string_view usage) {
  internal::OpenStandardStreams();
  absl::SetProgramUsageMessage(usage);
  absl::FlagsUsageConfig config;
  config.contains_help_flags = [](std::string_view file) {
    return !absl::StrContains(file, "absl/");
  };
  absl::SetFlagsUsageConfig(config);

  exit_code_while_parsing = kUsageExitCode;
  for (int i = 1; i < argc && argv[i] != std::string_view("--"); ++i) {
    if (absl::StartsWith(argv[i], "--help") || absl::StartsWith(argv[i], "-help") ||
        argv[i] == std::string_view("--version")) {
      exit_code_while_parsing = 0;
    }
  }
  std::atexit(ReplaceExitCode);
  const std::vector<char*> operands = absl::ParseCommandLine(argc, argv);
  exit_code_while_parsing = -1;
  return {operands.begin() + 1, operands.end()};
}

std::filesystem::path CallerPath(const std::filesystem::path& path) {
  const char* caller = std::getenv("BUILD_WORKING_DIRECTORY");
  return caller == nullptr || path.empty() ? path : caller / path;
}

absl::Status UsageError(std::string_view message) {
  return WithExitCode(absl::InvalidArgumentError(message), kUsageExitCode);
}

absl::Status StoppedBySignal(int signal, std::string_view message) {
  return WithExitCode(absl::CancelledError(message), 128 + signal);
}

int ExitCode(const absl::Status& status) {
  if (status.ok()) return 0;
  const auto payload = status.GetPayload(kExitCodePayload);
  int code = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &code) ? code : 1;
}

int Report(std::string_view program, const absl::Status& status) {
  if (!status.ok()) {
    const std::string message = internal::Printable(status.message(), std::string::npos, "\n\t");
    std::cerr << absl::StrCat(program, ": ", message, "\n");
  }
  return ExitCode(status);
}

}  // namespace baton::base
