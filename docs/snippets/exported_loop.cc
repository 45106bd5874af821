// The example of docs/exported.md. It runs in a folder with model.pt2 and train.safetensors.
#include <torch/optim/adamw.h>

#include "absl/status/status_macros.h"
#include "baton/base/command_line.h"
#include "baton/exported/program.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace baton {
namespace {

absl::Status TrainOn(const exported::Inputs& batch) {
  ABSL_ASSIGN_OR_RETURN(const auto program, exported::Program::Open("model.pt2"));
  ABSL_ASSIGN_OR_RETURN(const auto model, program.MakeModule());
  torch::optim::AdamW optimizer(model->parameters(), 0.003);
  for (int step = 0; step < 60; ++step) {
    optimizer.zero_grad();
    model->forward(batch)[0].backward();
    optimizer.step();
  }
  return serialization::Save(program.StateDict(serialization::StateOf(*model)), "model.pt");
}

absl::Status Run() {
  ABSL_ASSIGN_OR_RETURN(const auto data, serialization::Open("train.safetensors"));
  exported::Inputs batch;
  for (const auto& named : Flatten(data)) {
    ABSL_ASSIGN_OR_RETURN(batch[named.name], named.tensor.Materialize());
  }
  return TrainOn(batch);
}

}  // namespace
}  // namespace baton

int main() { return baton::base::Report("exported_loop", baton::Run()); }
