// Runs the model that export.py wrote, and prints its output for ones.
#include <ATen/ops/ones.h>

#include <iostream>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/exported/program.h"

namespace {

absl::Status Run(const char* path) {
  ABSL_ASSIGN_OR_RETURN(const auto program, baton::exported::Program::Open(path));
  ABSL_ASSIGN_OR_RETURN(const auto model, program.MakeModule());
  std::cout << model->forward({{"input", at::ones({1, 4})}})[0].item<float>() << "\n";
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? Run(argv[1]) : absl::InvalidArgumentError("usage: exported FILE.pt2");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
