#include "baton/exported/internal/modes.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/full_like.h>

#include <optional>
#include <vector>

namespace baton::exported::internal {
namespace {

bool IsOff(const Argument* rate) {
  return rate != nullptr && rate->is_constant() && rate->constant.isDouble() &&
         rate->constant.toDouble() == 0;
}

// A microbatch with one value for each channel has no variance, and would leave NaN in the running
// one. PyTorch refuses such a batch. Here it takes the running statistics.
void SpareRunningVariance(Node& node, int switch_index) {
  node.run = [run = std::move(node.run), switch_index](Stack& stack, const Pass& pass) {
    const at::Tensor& input = stack[0].toTensor();
    if (input.dim() > 1 && input.numel() == input.size(1)) stack[switch_index] = false;
    run(stack, pass);
  };
}

// Makes evaluation turn off the node's dropout probability or training flag, where it should.
// Returns whether the node has such a switch.
bool SetSwitch(Node& node, Modes& modes) {
  if (Argument* rate = node.Find("dropout_p")) {
    modes.trains |= !IsOff(rate);
    rate->in_evaluation = 0.0;
    return true;
  }
  const Argument* statistics = node.Find("running_mean");
  for (const char* name : {"train", "training", "use_input_stats"}) {
    Argument* on = node.Find(name);
    if (on == nullptr || !on->is_constant() || !on->constant.isBool()) continue;
    modes.batch_statistics |=
        on->constant.toBool() && node.name.find("batch_norm") != std::string::npos;
    // A norm with no running statistics uses the batch's in either mode.
    if (statistics == nullptr ? node.name.find("norm") != std::string::npos
                              : statistics->is_none()) {
      return true;
    }
    const bool matters = !IsOff(node.Find("p")) && !IsOff(node.Find("dropout"));
    (on->constant.toBool() ? modes.trains : modes.evaluates) |= matters;
    on->in_evaluation = false;
    if (statistics != nullptr)
      SpareRunningVariance(node, *node.schema->argumentIndexWithName(name));
    return true;
  }
  return false;
}

// Stochastic depth multiplies by a mask of zeros and ones, and divides by its mean. So evaluation
// takes that mean for the mask.
void TakeMeanInEvaluation(Node& node, double mean) {
  node.run = [run = std::move(node.run), mean, in_place = node.in_place](Stack& stack,
                                                                         const Pass& pass) {
    if (pass.training) return run(stack, pass);
    const at::Tensor mask = stack[0].toTensor();
    stack = {in_place ? mask.fill_(mean) : at::full_like(mask, mean)};
  };
}

std::optional<double> Number(const Argument& argument) {
  const c10::IValue& value = argument.constant;
  if (value.isDouble()) return value.toDouble();
  if (value.isTensor() && value.toTensor().defined() && value.toTensor().is_floating_point())
    return value.toTensor().item<double>();
  return std::nullopt;
}

std::set<double> ConstantDivisors(const Graph& graph) {
  std::set<double> divisors;
  for (const Node& node : graph.nodes) {
    if (node.schema == nullptr || (node.name != "aten::div" && node.name != "aten::div_")) continue;
    const std::optional<double> divisor = Number(node.arguments[1]);
    if (divisor > 0) divisors.insert(*divisor);
  }
  return divisors;
}

}  // namespace

bool IsRandom(const Node& node) {
  return c10::Dispatcher::singleton()
      .findSchema(node.schema->operator_name())
      ->hasTag(at::Tag::nondeterministic_seeded);
}

void AddEvaluationMode(Graph& graph, Modes& modes) {
  const std::vector<int> producers = FindProducers(graph);
  const auto producer = [&](const Argument& argument, std::string_view name) -> const Node* {
    if (argument.slot < 0 || producers[argument.slot] < 0) return nullptr;
    const Node& node = graph.nodes[producers[argument.slot]];
    return node.schema != nullptr && node.name == name ? &node : nullptr;
  };
  // A mask is stochastic depth's only if something is divided by its chance of a one.
  const std::set<double> divisors = ConstantDivisors(graph);
  const auto rescaled = [&](const Argument& keep) {
    return Number(keep) > 0 && divisors.contains(*Number(keep));
  };
  std::set<const Node*> random;
  for (Node& node : graph.nodes) {
    if (node.schema == nullptr || SetSwitch(node, modes)) continue;
    if (node.name == "aten::bernoulli_" && rescaled(node.arguments[1])) {
      // timm's and torchvision's mask: bernoulli_(keep).
      TakeMeanInEvaluation(node, *Number(node.arguments[1]));
      modes.trains = true;
    } else if (node.name == "aten::floor" || node.name == "aten::floor_") {
      // transformers' mask: floor(rand + keep).
      const Node* sum = producer(node.arguments[0], "aten::add");
      const Node* draw = sum == nullptr ? nullptr : producer(sum->arguments[0], "aten::rand");
      if (draw == nullptr || !rescaled(sum->arguments[1])) continue;
      TakeMeanInEvaluation(node, *Number(sum->arguments[1]));
      modes.trains = true;
      random.erase(draw);
    } else if (IsRandom(node)) {
      random.insert(&node);
    }
  }
  for (const Node* node : random) modes.always_random.insert(node->name);
}

}  // namespace baton::exported::internal
