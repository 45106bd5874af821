#include "baton/dist/pipeline/profile.h"

#include <ATen/ops/ones_like.h>
#include <ATen/ops/tensor.h>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "baton/dist/pipeline/internal/envelope.h"
#include "baton/dist/pipeline/internal/forward.h"
#include "baton/dist/pipeline/internal/stage_graph.h"
#include "baton/module/stack.h"

namespace baton::dist {

absl::StatusOr<std::vector<double>> TimeLayers(const World& world, const module::Layers& layers,
                                               const LossFunction& loss,
                                               const module::Values& microbatch) {
  std::vector<double> seconds(layers.size(), INFINITY);
  module::Values inputs = internal::AsInputs(microbatch, world.device());
  for (int layer = 0; layer < layers.size(); ++layer) {
    ABSL_ASSIGN_OR_RETURN(const auto stack, module::Stack::Build(layers, {.device = world.device(),
                                                                          .only = {{layer}}}));
    module::Values values;
    for (int trial = 0; trial < 3; ++trial) {
      const absl::Time start = absl::Now();
      internal::StageGraph graph;
      graph.Enter(values = inputs);
      values = stack.Forward(values);
      if (layer + 1 == layers.size()) values = {{internal::WholeLoss(loss, values).sum}, {}};
      graph.Leave(values);
      std::vector<at::Tensor> gradients;
      for (const at::Tensor& output : internal::Contents(values)) {
        if (output.requires_grad()) gradients.push_back(at::ones_like(output));
      }
      graph.Backward(gradients);
      seconds[layer] = std::min(seconds[layer], absl::ToDoubleSeconds(absl::Now() - start));
    }
    inputs = values;
  }
  const at::Tensor sums = at::tensor(seconds) / world.size();
  ABSL_RETURN_IF_ERROR(world.group().AllReduce(sums));
  return std::vector<double>(sums.data_ptr<double>(), sums.data_ptr<double>() + layers.size());
}

}  // namespace baton::dist
