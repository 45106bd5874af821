// Loads the state_dict that save.py wrote, and prints the model's output for ones.
#include "baton/serialization/load.h"

#include <iostream>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/serialization/open.h"
#include "model.h"

namespace {

absl::Status Predict(const char* path) {
  Perceptron model(4, 1);
  ABSL_ASSIGN_OR_RETURN(const auto checkpoint, baton::serialization::Open(path));
  ABSL_RETURN_IF_ERROR(baton::serialization::Load(checkpoint, model).status());
  std::cout << model.forward(torch::ones({4})).item<float>() << "\n";
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: load FILE\n";
    return 2;
  }
  const absl::Status status = Predict(argv[1]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
