// Trains two replicas, each on data of its own, to add four numbers.
#include "baton/dist/data_parallel/data_parallel.h"

#include <torch/optim/sgd.h>

#include <iostream>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/dist/main.h"
#include "baton/dist/world.h"
#include "model.h"

namespace {

absl::Status Train(const baton::dist::World& world) {
  at::manual_seed(world.rank());
  Perceptron model(4, 1);
  model.to(world.device());
  ABSL_ASSIGN_OR_RETURN(auto replicas, baton::dist::DataParallel::Create(world.group(), model));
  torch::optim::SGD optimizer(model.parameters(), 0.05);

  for (int step = 1; step <= 100; ++step) {
    const at::Tensor x = torch::randn({16, 4}, world.device());
    const at::Tensor loss = (model.forward(x) - x.sum(1, /*keepdim=*/true)).square().mean();
    optimizer.zero_grad();
    ABSL_RETURN_IF_ERROR(replicas->Backward(loss));
    optimizer.step();
    if (world.rank() == 0 && (step == 1 || step == 100)) {
      std::cout << "step " << step << " loss " << loss.item<float>() << std::endl;
    }
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  return baton::dist::Main(argc, argv, /*processes=*/2, {}, Train);
}
