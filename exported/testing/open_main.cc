// For fuzzing: opens each file as far as a trainer does before its first step, and prints how it
// went.
#include <iostream>

#include "absl/status/status_macros.h"
#include "baton/exported/program.h"
#include "baton/module/stack.h"

namespace {

absl::Status Open(const char* path) {
  ABSL_ASSIGN_OR_RETURN(const auto opened, baton::exported::Program::Open(path));
  ABSL_RETURN_IF_ERROR(opened.MakeModule().status());
  ABSL_ASSIGN_OR_RETURN(const auto program, opened.WithLoss());
  return baton::module::Stack::Create(program.layers()).status();
}

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i)
    std::cout << (Open(argv[i]).ok() ? "opened\n" : "refused\n") << std::flush;
}
