#include "baton/exported/internal/control_flow.h"

#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "baton/exported/internal/interpreter.h"

namespace baton::exported::internal {
namespace {

using Graphs = std::vector<std::shared_ptr<const Graph>>;

bool IsTrue(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor().is_nonzero() : value.toBool();
}

// (enabled, operands...)
void RunWithGradMode(const Graphs& graphs, Stack& stack, const Pass& pass) {
  const c10::AutoGradMode mode(stack[0].toBool() && pass.gradients);
  stack = RunGraph(*graphs[0], std::span(stack).subspan(1), pass);
}

// (device type, dtype, enabled, cache enabled, operands...)
void RunWithAutocast(const Graphs& graphs, Stack& stack, const Pass& pass) {
  namespace autocast = at::autocast;
  const c10::DeviceType device = pass.device.type();
  const absl::Cleanup restore = [device, enabled = autocast::is_autocast_enabled(device),
                                 dtype = autocast::get_autocast_dtype(device)] {
    autocast::set_autocast_enabled(device, enabled);
    autocast::set_autocast_dtype(device, dtype);
    // A cached cast would outlive the weight's next update.
    autocast::clear_cache();
  };
  if (!stack[1].isNone()) autocast::set_autocast_dtype(device, stack[1].toScalarType());
  autocast::set_autocast_enabled(device, stack[2].toBool());
  stack = RunGraph(*graphs[0], std::span(stack).subspan(4), pass);
}

// (predicate, operands...)
void RunCond(const Graphs& graphs, Stack& stack, const Pass& pass) {
  stack = RunGraph(*graphs[IsTrue(stack[0]) ? 0 : 1], std::span(stack).subspan(1), pass);
}

// (carried values..., further operands...)
void RunWhile(const Graphs& graphs, Stack& stack, const Pass& pass) {
  const size_t carried = graphs[1]->outputs.size();
  TORCH_CHECK(carried <= stack.size(), "its body gives more values than it takes");
  while (IsTrue(RunGraph(*graphs[0], stack, pass).at(0))) {
    std::ranges::move(RunGraph(*graphs[1], stack, pass), stack.begin());
  }
  stack.resize(carried);
}

struct Form {
  std::string_view name;
  size_t graphs;
  size_t settings;  // The arguments before the operands.
  void (*run)(const Graphs&, Stack&, const Pass&);
};

constexpr Form kForms[] = {{"wrap_with_set_grad_enabled", 1, 1, RunWithGradMode},
                           {"wrap_with_autocast", 1, 4, RunWithAutocast},
                           {"cond", 2, 1, RunCond},
                           {"while_loop", 2, 0, RunWhile}};

void NoteAliases(const Graph& graph, int first_operand, Node& node) {
  const Aliases aliases(graph);
  std::set<int> returned;
  ForEachRead(graph.outputs, [&](int slot) { returned.insert(aliases.GroupOf(slot)); });
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    if (aliases.IsWritten(graph.inputs[i])) node.written.push_back(first_operand + i);
    if (returned.contains(aliases.GroupOf(graph.inputs[i])))
      node.viewed.push_back(first_operand + i);
  }
}

}  // namespace

std::optional<Node> CallHigherOrder(std::string_view name, std::vector<Argument> arguments,
                                    Graphs graphs) {
  const Form* form = std::ranges::find(kForms, name, &Form::name);
  if (form == std::end(kForms)) return std::nullopt;
  Node node = {.name = std::string(name)};
  // The operators with two subgraphs have their operands in lists.
  for (Argument& argument : arguments) {
    if (form->graphs == 2 && argument.kind == Argument::Kind::kList) {
      std::ranges::move(argument.items, std::back_inserter(node.arguments));
    } else {
      node.arguments.push_back(std::move(argument));
    }
  }
  TORCH_CHECK(graphs.size() == form->graphs, name, " has ", graphs.size(), " subgraphs");
  for (const auto& graph : graphs) {
    TORCH_CHECK(node.arguments.size() == form->settings + graph->inputs.size(), "the arguments of ",
                name, " do not fit its subgraph");
    NoteAliases(*graph, static_cast<int>(form->settings), node);
  }
  node.run = [form, graphs = std::move(graphs)](Stack& stack, const Pass& pass) {
    form->run(graphs, stack, pass);
  };
  return node;
}

}  // namespace baton::exported::internal
