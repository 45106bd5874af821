#include "baton/dist/pipeline/internal/stage_graph.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <string_view>
#include <typeinfo>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace baton::dist::internal {
namespace {

using ::torch::autograd::Edge;
using ::torch::autograd::Node;
using ::torch::autograd::variable_list;
using NodePointer = decltype(Edge::function);

// The node at which a stage's graph begins. It keeps the gradients that reach it.
struct StageEntry : Node {
  variable_list apply(variable_list&& arrived) override {
    gradients = std::move(arrived);
    return {};
  }

  variable_list gradients;
};

// LibTorch 2.10 holds nodes by shared_ptr, and 2.14 by intrusive_ptr.
template <typename Pointer = NodePointer, typename Entry = StageEntry>
Pointer MakeEntry() {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<Node>>) {
    return std::make_shared<Entry>();
  } else {
    return c10::make_intrusive<Entry>();
  }
}

// A node that leads both to the stage's inputs and, by other edges, to weights alone.
struct Fork {
  NodePointer node;
  variable_list received;
  variable_list produced;
};

class RecordFork : public torch::autograd::FunctionPostHook {
 public:
  explicit RecordFork(Fork& fork) : fork_(fork) {}

  variable_list operator()(const variable_list& outputs, const variable_list& inputs) override {
    if (fork_.received.empty()) fork_.received = inputs;
    fork_.produced = outputs;
    return outputs;
  }

 private:
  Fork& fork_;
};

// Hands on copies of a node's incoming gradients, for code that may change them in place. The
// originals may still be needed by W, at this node or at one that passed them on.
class CopyGradients : public torch::autograd::FunctionPreHook {
 public:
  explicit CopyGradients(variable_list* originals = nullptr) : originals_(originals) {}

  variable_list operator()(const variable_list& gradients) override {
    if (originals_ != nullptr) *originals_ = gradients;
    variable_list copies;
    for (const at::Tensor& gradient : gradients) {
      copies.push_back(gradient.defined() ? gradient.clone() : gradient);
    }
    return copies;
  }

 private:
  variable_list* originals_;
};

// Whether the node runs a user's backward function. ATen's and Baton's own leave their incoming
// gradients as they are, and are known by the namespaces in their mangled names.
bool IsUsersFunction(const Node& node) {
  const std::string_view type = typeid(node).name();
  return !type.starts_with("N5torch8autograd9generated") &&
         !type.starts_with("N5torch8autograd7CppNodeIN5baton7kernels");
}

// The nodes under `roots`, in an order that depends on the graph alone.
std::vector<NodePointer> NodesUnder(const std::vector<Edge>& roots) {
  std::unordered_set<Node*> seen;
  std::vector<NodePointer> todo;
  const auto visit = [&](const Edge& edge) {
    if (edge.is_valid() && seen.insert(edge.function.get()).second) todo.push_back(edge.function);
  };
  std::ranges::for_each(roots, visit);
  std::vector<NodePointer> nodes;
  while (!todo.empty()) {
    nodes.push_back(std::move(todo.back()));
    todo.pop_back();
    std::ranges::for_each(nodes.back()->next_edges(), visit);
  }
  return nodes;
}

// Gives each hook and user's function in `graph` its own copy of the incoming gradients. For a node
// among `forks`, the originals are recorded.
void CopyGradientsIn(const std::vector<NodePointer>& graph,
                     const std::unordered_map<Node*, Fork*>& forks) {
  for (const NodePointer& node : graph) {
    // Skip the stage's entry, and the parameters' accumulators, which outlive this graph.
    if (node->next_edges().empty()) continue;
    auto& tensor_hooks = node->tensor_pre_hooks();
    if (!tensor_hooks.empty() || !node->pre_hooks().empty()) {
      tensor_hooks.insert(tensor_hooks.begin(), std::make_unique<CopyGradients>());
    }
    if (!IsUsersFunction(*node)) continue;
    const auto fork = forks.find(node.get());
    node->add_pre_hook(
        std::make_unique<CopyGradients>(fork == forks.end() ? nullptr : &fork->second->received));
  }
}

// The nodes of `graph` from which `entry` can be reached, itself included, in an order that
// depends on the graph alone, since it decides the order of sums.
std::vector<NodePointer> LeadingTo(const NodePointer& entry,
                                   const std::vector<NodePointer>& graph) {
  std::unordered_map<Node*, std::vector<NodePointer>> parents;
  std::unordered_set<Node*> unvisited;
  for (const NodePointer& node : graph) {
    unvisited.insert(node.get());
    for (const Edge& edge : node->next_edges()) {
      if (edge.is_valid()) parents[edge.function.get()].push_back(node);
    }
  }
  std::vector<NodePointer> leading;
  std::vector<NodePointer> todo = {entry};
  while (!todo.empty()) {
    const NodePointer node = std::move(todo.back());
    todo.pop_back();
    if (unvisited.erase(node.get()) == 0) continue;
    leading.push_back(node);
    todo.insert(todo.end(), parents[node.get()].begin(), parents[node.get()].end());
  }
  return leading;
}

// Disconnects one of the node's edges, so that the node computes no gradient for it.
void Cut(Node& node, size_t edge) {
  node.next_edges()[edge] = {};
  // An in-place op on a view wraps the op's own node, and insists that their edges match.
  auto* wrapper = dynamic_cast<torch::autograd::CopySlices*>(&node);
  if (wrapper != nullptr && wrapper->fn) wrapper->fn->next_edges()[edge] = {};
}

template <typename SomeValues, typename Fn>
void ForEachWithGradient(SomeValues& values, const Fn& fn) {
  const auto visit = [&](auto& value) {
    if (value.defined() && value.requires_grad()) fn(value);
  };
  for (auto& value : values.positional) visit(value);
  for (auto& [name, value] : values.named) visit(value);
}

}  // namespace

void StageGraph::Roots::Add(Edge edge, at::Tensor gradient) {
  if (!gradient.defined()) return;
  edges.push_back(std::move(edge));
  gradients.push_back(std::move(gradient));
}

StageGraph::Tensors StageGraph::Roots::Run(bool keep_graph,
                                           const std::vector<Edge>& only_for) const {
  if (edges.empty()) return Tensors(only_for.size());
  return torch::autograd::Engine::get_default_engine().execute(
      edges, Tensors(gradients), keep_graph, /*create_graph=*/false,
      /*accumulate_grad=*/only_for.empty(), only_for);
}

void StageGraph::Enter(module::Values& inputs) {
  entry_ = MakeEntry();
  ForEachWithGradient(inputs, [this](at::Tensor& input) {
    input = input.detach();
    torch::autograd::impl::set_gradient_edge(input, {entry_, entry_->add_input_metadata(input)});
  });
}

void StageGraph::Leave(const module::Values& outputs) {
  ForEachWithGradient(outputs, [this](const at::Tensor& output) {
    outputs_.push_back(torch::autograd::impl::gradient_edge(output));
  });
}

void StageGraph::ForEachNode(absl::FunctionRef<void(Node&)> visit) const {
  for (const NodePointer& node : NodesUnder(outputs_)) visit(*node);
}

StageGraph::Roots StageGraph::TakeRoots(const Tensors& output_gradients) {
  TORCH_CHECK(output_gradients.size() == outputs_.size(), "expected ", outputs_.size(),
              " gradients from the next stage, but got ", output_gradients.size());
  Roots roots;
  for (size_t i = 0; i < outputs_.size(); ++i) roots.Add(outputs_[i], output_gradients[i]);
  outputs_.clear();
  return roots;
}

StageGraph::Tensors StageGraph::TakeInputGradients() {
  Tensors gradients = std::move(static_cast<StageEntry&>(*entry_).gradients);
  gradients.resize(entry_->num_inputs());
  return gradients;
}

StageGraph::Tensors StageGraph::Backward(const Tensors& output_gradients) {
  TakeRoots(output_gradients).Run(/*keep_graph=*/false, {});
  return TakeInputGradients();
}

StageGraph::Tensors StageGraph::BackwardInputs(const Tensors& output_gradients,
                                               const std::vector<module::GradientSink*>& sinks) {
  for (module::GradientSink* sink : sinks) sink->DeferTo(&deferred_);
  const absl::Cleanup stop_deferring = [&sinks] {
    for (module::GradientSink* sink : sinks) sink->DeferTo(nullptr);
  };
  // The first stage has no input to wait for, and frees its memory soonest by doing it all now.
  if (entry_->num_inputs() == 0) {
    CopyGradientsIn(NodesUnder(outputs_), {});
    return Backward(output_gradients);
  }

  const Roots all = TakeRoots(output_gradients);
  const std::vector<NodePointer> graph = NodesUnder(all.edges);
  const std::vector<NodePointer> nodes = LeadingTo(entry_, graph);
  std::unordered_set<Node*> leading;
  for (const NodePointer& node : nodes) leading.insert(node.get());
  const auto leads = [&](const Edge& edge) { return leading.contains(edge.function.get()); };
  const auto to_weights = [&](const Edge& edge) { return edge.is_valid() && !leads(edge); };

  Roots input_roots;
  for (size_t i = 0; i < all.edges.size(); ++i) {
    (leads(all.edges[i]) ? input_roots : weight_roots_).Add(all.edges[i], all.gradients[i]);
  }
  std::deque<Fork> forks;
  std::unordered_map<Node*, Fork*> fork_of;
  for (const NodePointer& node : nodes) {
    if (std::ranges::none_of(node->next_edges(), to_weights)) continue;
    forks.push_back({node, {}, {}});
    fork_of[node.get()] = &forks.back();
    node->add_post_hook(std::make_unique<RecordFork>(forks.back()));
  }
  CopyGradientsIn(graph, fork_of);
  std::vector<Edge> inputs;
  inputs.reserve(entry_->num_inputs());
  for (uint32_t i = 0; i < entry_->num_inputs(); ++i) inputs.emplace_back(entry_, i);
  Tensors input_gradients = input_roots.Run(/*keep_graph=*/true, inputs);

  // Each fork loses its edges towards the inputs, and becomes a root of W. That frees the rest of
  // the graph, and W cannot walk any path twice.
  for (Fork& fork : forks) {
    Node& node = *fork.node;
    bool has_work = false;
    for (size_t i = 0; i < fork.produced.size(); ++i) {
      const bool wanted = to_weights(node.next_edge(i));
      if (wanted && !fork.produced[i].defined()) {
        has_work = true;
        continue;
      }
      // A custom function may have computed every gradient, needed or not.
      if (wanted) weight_roots_.Add(node.next_edge(i), fork.produced[i]);
      Cut(node, i);
    }
    // The fork's hooks ran during I, and must not change the recorded gradients again in W.
    node.post_hooks().clear();
    node.pre_hooks().clear();
    node.tensor_pre_hooks().clear();
    node.retains_grad_hooks().clear();
    if (has_work && IsUsersFunction(node)) node.add_pre_hook(std::make_unique<CopyGradients>());
    for (uint32_t i = 0; has_work && i < fork.received.size(); ++i) {
      weight_roots_.Add({fork.node, i}, fork.received[i]);
    }
  }
  // W and the stage before may each change what they are given, so they must share no memory.
  for (at::Tensor& gradient : input_gradients) {
    if (gradient.defined() && gradient.has_storage() &&
        (gradient.use_count() > 1 || gradient.storage().use_count() > 1)) {
      gradient = gradient.clone();
    }
  }
  return input_gradients;
}

void StageGraph::BackwardWeights() {
  std::exchange(weight_roots_, {}).Run(/*keep_graph=*/false, {});
  deferred_.Run();
}

}  // namespace baton::dist::internal
