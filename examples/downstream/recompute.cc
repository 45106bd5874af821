// Recomputes a block in backward, and compares its gradient with the ordinary one.
#include "baton/checkpoint/recompute.h"

#include <iostream>

#include "model.h"

int main() {
  Perceptron model(4, 1);
  const at::Tensor x = torch::randn({8, 4});
  model.forward(x).sum().backward();
  const at::Tensor ordinary = model.hidden->weight.grad().clone();
  model.zero_grad();

  int passes = 0;
  const auto block = [&](const at::Tensor& input) {
    ++passes;
    return model.forward(input);
  };
  baton::checkpoint::Recompute(block, x).sum().backward();

  const bool equal = model.hidden->weight.grad().equal(ordinary);
  std::cout << passes << " forward passes, " << (equal ? "equal" : "different") << " gradients\n";
  return passes == 2 && equal ? 0 : 1;
}
