// Trains a pipeline of two stages to add four numbers. The first stage writes the side value
// "skip", and the second reads it.
#include "baton/dist/pipeline/pipeline.h"

#include <torch/optim/sgd.h>

#include <iostream>
#include <memory>
#include <tuple>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/dist/main.h"
#include "baton/dist/mesh.h"
#include "baton/dist/world.h"
#include "baton/module/layers.h"
#include "model.h"

namespace {

using baton::module::Values;

constexpr int kMicrobatches = 4;

struct Encoder : Perceptron {
  Encoder() : Perceptron(4, 8) {}
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& x) {
    return {Perceptron::forward(x), hidden(x)};
  }
};

struct Decoder : Perceptron {
  Decoder() : Perceptron(8, 1) {}
  at::Tensor forward(const at::Tensor& x, const at::Tensor& skip) {
    return output(hidden(x).tanh() + skip);
  }
};

baton::dist::Loss SquaredError(const Values& outputs) {
  const at::Tensor& target = outputs.named.at("target");
  return {(outputs.positional[0] - target).square().sum(), static_cast<double>(target.numel())};
}

absl::Status Train(const baton::dist::World& world) {
  baton::module::Layers layers;
  layers.Add("encoder", [] { return std::make_shared<Encoder>(); }, {.writes = {"skip"}});
  layers.Add("decoder", [] { return std::make_shared<Decoder>(); }, {.reads = {"skip"}});

  ABSL_ASSIGN_OR_RETURN(auto mesh, baton::dist::Mesh::Create(world, /*pipeline=*/2));
  ABSL_ASSIGN_OR_RETURN(auto pipeline, baton::dist::Pipeline::Create(mesh, layers, SquaredError));
  torch::optim::SGD optimizer(pipeline->stack().parameters().values(), 0.05);

  // Both stages load each microbatch, so they must draw the same data.
  at::manual_seed(0);
  const at::Tensor data = torch::randn({kMicrobatches, 8, 4});
  const auto load = [&](int index) -> Values {
    return {{data[index]}, {{"target", data[index].sum(1, /*keepdim=*/true)}}};
  };
  for (int step = 1; step <= 100; ++step) {
    ABSL_ASSIGN_OR_RETURN(const auto result, pipeline->Step(kMicrobatches, load));
    optimizer.step();
    if (world.rank() == 0 && (step == 1 || step == 100)) {
      std::cout << "step " << step << " loss " << result.loss << std::endl;
    }
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  return baton::dist::Main(argc, argv, /*processes=*/2, {}, Train);
}
