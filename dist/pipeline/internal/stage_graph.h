// The autograd graph of one microbatch on one stage, run backward whole or in two parts.
#ifndef BATON_DIST_PIPELINE_INTERNAL_STAGE_GRAPH_H_
#define BATON_DIST_PIPELINE_INTERNAL_STAGE_GRAPH_H_

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

// Gradients come and go in the order of the values that require one: positional, then named. An
// undefined gradient is zero.
class StageGraph {
 public:
  using Tensors = std::vector<at::Tensor>;

  // Makes `inputs` the start of the graph. They may then be changed in place, unlike leaves.
  void Enter(module::Values& inputs);

  // Makes `outputs` its end. Their data is not kept.
  void Leave(const module::Values& outputs);

  // Between `Leave` and backward: visits each node that backward could run.
  void ForEachNode(absl::FunctionRef<void(torch::autograd::Node&)> visit) const;

  // B: accumulates the weights' gradients, and returns the inputs'.
  Tensors Backward(const Tensors& output_gradients);

  // I: returns the inputs' gradients, and keeps only what the weights' still need. Kernels leave
  // their weight work with those of `sinks`.
  Tensors BackwardInputs(const Tensors& output_gradients,
                         const std::vector<module::GradientSink*>& sinks);

  // W: accumulates the weights' gradients, repeating none of the work of I.
  void BackwardWeights();

 private:
  struct Roots {
    void Add(torch::autograd::Edge edge, at::Tensor gradient);
    Tensors Run(bool keep_graph, const std::vector<torch::autograd::Edge>& only_for) const;

    std::vector<torch::autograd::Edge> edges;
    Tensors gradients;
  };

  Roots TakeRoots(const Tensors& output_gradients);
  Tensors TakeInputGradients();

  decltype(torch::autograd::Edge::function) entry_;
  std::vector<torch::autograd::Edge> outputs_;
  Roots weight_roots_;
  module::DeferredWork deferred_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_STAGE_GRAPH_H_
