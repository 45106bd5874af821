// What Baton's programs share: Abseil flags, paths relative to the caller, and exit statuses.
//
//   int main(int argc, char** argv) {
//     const auto operands = base::ParseCommandLine(argc, argv, "Counts lines.\n\n  count FILE");
//     if (operands.size() != 1) return base::Report("count", base::UsageError("name one file"));
//     return base::Report("count", Count(base::CallerPath(operands[0])));
//   }
#ifndef BATON_BASE_COMMAND_LINE_H_
#define BATON_BASE_COMMAND_LINE_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace baton::base {

// Sets the Abseil flags and returns the other arguments, less the program's name. Exits with 0
// after `--help`, which prints `usage` and the flags, and with 2 on an unknown or malformed flag.
std::vector<std::string> ParseCommandLine(int argc, char** argv, std::string_view usage);

// Resolves `path` against the folder in which the user typed the command, since `bazel run` starts
// a program in another one. Outside `bazel run`, or if `path` is empty, returns it unchanged.
std::filesystem::path CallerPath(const std::filesystem::path& path);

// Returns an InvalidArgument error that blames the command line, so that `ExitCode` gives 2.
absl::Status UsageError(std::string_view message);

// Returns a Cancelled status, for work that stopped cleanly because `signal` asked it to.
absl::Status StoppedBySignal(int signal, std::string_view message);

// Returns the program's exit code: 0 for OK, 2 for a `UsageError`, 128 plus the signal for
// `StoppedBySignal`, and otherwise 1. The exit code is a payload of the status, so a status that is
// rebuilt from its code and message gives 1.
int ExitCode(const absl::Status& status);

// Prints "`program`: message" to stderr unless `status` is OK, and returns its `ExitCode`. Control
// characters other than tabs and line feeds are escaped, and so are bytes that are not UTF-8.
int Report(std::string_view program, const absl::Status& status);

}  // namespace baton::base

#endif  // BATON_BASE_COMMAND_LINE_H_
