// Splits four layers into three stages. Needs no LibTorch.
#include "baton/partition/partition.h"

#include <iostream>
#include <vector>

int main() {
  const std::vector<double> seconds = {1, 4, 2, 2};
  const auto stages = baton::partition::Balanced(seconds, 3);
  if (!stages.ok()) {
    std::cerr << stages.status().message() << "\n";
    return 1;
  }
  for (const baton::partition::Range& stage : *stages) std::cout << stage << "\n";
}
