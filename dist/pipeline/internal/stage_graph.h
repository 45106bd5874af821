// The autograd graph of one microbatch on one stage. Its backward pass runs whole (B), or split
// into the gradients of the inputs (I) and those of the weights (W).
//
//   graph.Enter(values);
//   values = RunLayers(values);
//   graph.Leave(values);
//   input_gradients = graph.BackwardInputs(output_gradients, sinks);  // I
//   graph.BackwardWeights();                                          // W, at any later time
//
// The previous stage waits only for the inputs' gradients, so a schedule can put off W to fill a
// pipeline bubble. Calling autograd twice from the outputs would repeat the work of I. Instead, I
// finds the forks: the nodes that lead both to the stage's inputs and, by other edges, to weights
// alone, such as a linear layer's matrix product. It asks autograd for the inputs' gradients only,
// while a hook records the gradients that each fork receives. It then cuts the forks' edges towards
// the inputs, which frees every node that W does not need. W runs autograd from the forks, with the
// recorded gradients, and so computes only the weights' side of each.
//
// A custom function may compute its weight's gradient during I regardless, and W then starts from
// that result. Baton's kernels instead leave their weight work with a gradient sink, and W runs it
// last. A stage whose inputs need no gradient runs its whole graph in I.
#ifndef BATON_DIST_PIPELINE_INTERNAL_STAGE_GRAPH_H_
#define BATON_DIST_PIPELINE_INTERNAL_STAGE_GRAPH_H_

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

// Gradients are passed and returned in the order of the values that require one: positional, then
// named. An undefined gradient is zero.
class StageGraph {
 public:
  using Tensors = std::vector<at::Tensor>;

  // Makes `inputs` the start of the graph. They may then be changed in place, unlike leaves.
  void Enter(module::Values& inputs);

  // Makes `outputs` the end of the graph. Their data is not kept.
  void Leave(const module::Values& outputs);

  // Visits each node that backward could run. Call it between `Leave` and backward.
  void ForEachNode(absl::FunctionRef<void(torch::autograd::Node&)> visit) const;

  // B: accumulates the weights' gradients, and returns the inputs' gradients.
  Tensors Backward(const Tensors& output_gradients);

  // I: returns the inputs' gradients, and keeps only what W still needs. Kernels that accumulate
  // into one of `sinks` defer their weight work to W.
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
