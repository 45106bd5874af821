// Teaches a frozen linear layer to add four numbers, by training only a LoRA adapter.
#include <torch/optim/adam.h>

#include <iostream>

#include "baton/nn/linear.h"

int main() {
  at::manual_seed(0);
  baton::nn::Linear layer(4, 1);
  for (at::Tensor& weight : layer.parameters()) weight.requires_grad_(false);
  layer.AddLora({.rank = 2});
  torch::optim::Adam optimizer(layer.parameters(), 0.05);

  const at::Tensor x = at::randn({64, 4});
  for (int step = 1; step <= 100; ++step) {
    const at::Tensor loss = (layer.forward(x) - x.sum(1, /*keepdim=*/true)).square().mean();
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    if (step == 1 || step == 100) std::cout << "step " << step << " loss " << loss.item() << "\n";
  }
}
