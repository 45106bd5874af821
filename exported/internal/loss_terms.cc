#include "baton/exported/internal/loss_terms.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/exported/internal/kernels.h"
#include "baton/exported/internal/operators.h"

namespace baton::exported::internal {
namespace {

using Function = std::function<Stack(const Stack&)>;

bool IsAnyOf(const Node& node, std::initializer_list<std::string_view> names) {
  return node.schema != nullptr && std::ranges::count(names, node.name) > 0;
}

Node MakeNode(std::string name, std::vector<Argument> arguments, const std::vector<int>& results,
              Function function) {
  Node node = {.name = std::move(name), .arguments = std::move(arguments)};
  for (const int slot : results) node.results.push_back({{slot}});
  node.run = [function = std::move(function)](Stack& stack, const Pass&) {
    stack = function(stack);
  };
  return node;
}

at::Tensor Count(int64_t count) { return at::scalar_tensor(count, at::kDouble); }

// (target, class weights, ignore_index): what cross-entropy's mean divides by.
Stack CountLabels(const Stack& in) {
  const at::Tensor& target = in[0].toTensor();
  if (target.is_floating_point())
    return {Count(target.numel() / target.size(target.dim() > 1 ? 1 : 0))};
  const at::Tensor counted = target.to(at::kLong).ne(in[2].toInt());
  if (in[1].isNone()) return {counted.sum()};
  return {in[1].toTensor().take(target * counted).mul(counted).sum()};
}

// (scores, target, ignore_index)
Stack CountRightAnswers(const Stack& in) {
  const at::Tensor &scores = in[0].toTensor(), &target = in[1].toTensor();
  const int64_t classes = scores.dim() > 1 ? 1 : 0;
  const at::Tensor labels =
      target.is_floating_point() ? target.argmax(classes) : target.to(at::kLong);
  const at::Tensor counted = labels.ne(in[2].toInt());
  return {scores.detach().argmax(classes).eq(labels).logical_and(counted).sum(), counted.sum()};
}

struct Term {
  int node;  // The one whose result it is.
  // What it is divided by: a node that counts, which follows `node`; or a slot; or neither, for 1.
  std::optional<Node> counting = {};
  int count = -1;
};

class Terms {
 public:
  explicit Terms(Model& model)
      : graph_(model.graph), producers_(FindProducers(graph_)), of_samples_(graph_.slots.size()) {
    for (const Input& input : model.inputs) of_samples_[input.slot] = true;
    for (const Node& node : graph_.nodes) {
      bool reads = false;
      ForEachRead(node.arguments, [&](int slot) { reads |= of_samples_[slot]; });
      ForEachWrite(node, [&](int slot) { of_samples_[slot] = reads; });
    }
    std::set<int> seen;
    for (std::vector<int> pending = {graph_.outputs[0].slot}; !pending.empty();) {
      const int slot = pending.back();
      pending.pop_back();
      if (slot >= 0 && producers_[slot] >= 0 && seen.insert(slot).second)
        Follow(producers_[slot], pending);
    }
  }

  std::vector<Term> terms;
  bool several = false;  // Whether anything is added to anything.

 private:
  bool IsScalar(const Argument& argument) const {
    if (argument.slot < 0 || !graph_.slots[argument.slot].shape) return false;
    return std::ranges::all_of(*graph_.slots[argument.slot].shape,
                               [](int64_t size) { return size == 1; });
  }
  bool IsOfSamples(const Argument& argument) const {
    return argument.slot >= 0 && of_samples_[argument.slot];
  }

  static bool Reduces(const Node& node, int64_t how) {
    const Argument* reduction = node.Find("reduction");
    return reduction != nullptr && reduction->is_constant() && reduction->constant.isInt() &&
           reduction->constant.toInt() == how;
  }

  bool IsSum(const Node& node) const {
    return node.schema != nullptr && IsOfSamples(Argument::Slot(node.result())) &&
           ((node.name == "aten::sum" && !IsScalar(node.arguments[0])) ||
            Reduces(node, at::Reduction::Sum));
  }

  void AddCounted(int index, std::vector<Argument> arguments, Function function) {
    const int count = graph_.AddSlot("count");
    terms.push_back(
        {index, MakeNode("the loss's count", std::move(arguments), {count}, std::move(function)),
         count});
  }

  // Notes the node as a term, or else adds the scalars of which it is a linear function.
  void Follow(int index, std::vector<int>& pending) {
    const Node& node = graph_.nodes[index];
    if (node.schema == nullptr || node.result() < 0 || node.arguments.empty()) return;
    const Argument& first = node.arguments[0];
    if (IsAnyOf(node, {"aten::cross_entropy_loss", "aten::nll_loss", "aten::nll_loss_nd",
                       "aten::nll_loss2d"}) &&
        Reduces(node, at::Reduction::Mean)) {
      return AddCounted(index,
                        {*node.Find("target"), *node.Find("weight"), *node.Find("ignore_index")},
                        CountLabels);
    }
    if (IsSum(node)) return terms.push_back({index});
    if (!IsScalar(first) && !first.is_constant()) {
      const bool mean = node.name == "aten::mean" ||
                        (Reduces(node, at::Reduction::Mean) && node.name != "aten::ctc_loss");
      if (mean && first.slot >= 0 && graph_.slots[first.slot].sized_by_data) {
        AddCounted(index, {first},
                   [](const Stack& in) -> Stack { return {Count(in[0].toTensor().numel())}; });
      }
    } else if (IsAnyOf(node,
                       {"aten::add", "aten::add_", "aten::sub", "aten::sub_", "aten::rsub"})) {
      several = true;
      pending.insert(pending.end(), {first.slot, node.arguments[1].slot});
    } else if (IsAnyOf(node, {"aten::mul", "aten::mul_", "aten::div", "aten::div_"})) {
      const Argument& second = node.arguments[1];
      const bool divides = node.name.starts_with("aten::div");
      if (!IsOfSamples(second)) {
        pending.push_back(first.slot);
      } else if (!divides && !IsOfSamples(first)) {
        pending.push_back(second.slot);
      } else if (divides && graph_.slots[second.slot].is_tensor && IsSumUpToSign(first.slot)) {
        terms.push_back({index, std::nullopt, second.slot});
      }
    } else if (IsAnyOf(node, {"aten::to", "aten::neg", "aten::clone", "aten::squeeze", "aten::view",
                              "aten::reshape", "aten::contiguous", "aten::alias", "aten::mean",
                              "aten::sum"})) {
      pending.push_back(first.slot);
    }
  }

  bool IsSumUpToSign(int slot) const {
    while (slot >= 0 && producers_[slot] >= 0) {
      const Node& node = graph_.nodes[producers_[slot]];
      if (!IsAnyOf(node, {"aten::neg", "aten::to"})) return node.result() >= 0 && IsSum(node);
      slot = node.arguments[0].slot;
    }
    return false;
  }

  Graph& graph_;
  const std::vector<int> producers_;
  std::vector<bool> of_samples_;  // Whether each slot depends on the user's inputs.
};

// Makes the term's node give its sum, undivided.
void StopDividing(const Term& term, Node& node) {
  if (node.Find("reduction") != nullptr) {
    *node.Find("reduction") = Argument::Constant(int64_t{at::Reduction::Sum});
  } else if (term.count >= 0) {
    node = MakeNode("the loss's sum", {node.arguments[0]}, {node.result()},
                    [](const Stack& in) -> Stack { return {in[0].toTensor().sum()}; });
  }
}

// The model that computes the terms' counts, unless they depend on what training changes.
std::optional<Model> MakeCounter(Model model, const std::vector<Term>& terms) {
  model.graph.outputs.clear();
  for (const Term& term : terms) {
    if (term.counting) model.graph.nodes.push_back(*term.counting);
    model.graph.outputs.push_back(term.count >= 0 ? Argument::Slot(term.count)
                                                  : Argument::Constant(1.0));
  }
  Prune(model.graph, /*keep_effects=*/false);
  Seal(model.graph);
  std::set<int> read;
  for (const Node& node : model.graph.nodes)
    ForEachRead(node.arguments, [&](int slot) { read.insert(slot); });
  const auto changes = [&](const State& state) {
    return read.contains(state.slot) && (state.kind == State::Kind::kParameter || state.written);
  };
  return std::ranges::any_of(model.state, changes) ? std::nullopt : std::optional(std::move(model));
}

// Each term becomes its sum over the count that this many samples have, on average over the batch.
void DivideByBatchCounts(Model& model, std::vector<Term> terms) {
  Graph& graph = model.graph;
  const int counts = graph.AddSlot("counts");
  graph.inputs.push_back(counts);
  model.inputs.push_back({kCounts, counts});
  std::vector<int> columns(graph.nodes.size(), -1);
  for (int i = 0; i < std::ssize(terms); ++i) columns[terms[i].node] = i;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t i = 0; i < nodes.size(); ++i) {
    Node& node = graph.nodes.emplace_back(std::move(nodes[i]));
    if (columns[i] < 0) continue;
    StopDividing(terms[columns[i]], node);
    const int sum = graph.AddSlot("sum");
    const int term = std::exchange(node.results[0].slots[0], sum);
    graph.nodes.push_back(
        MakeNode("a term of the loss", {Argument::Slot(sum), Argument::Slot(counts)}, {term},
                 [column = columns[i]](const Stack& in) -> Stack {
                   const at::Tensor count = in[1].toTensor().select(1, column).sum();
                   const at::Tensor factor = at::where(count.ne(0), count.reciprocal(), 0);
                   return {in[0].toTensor() * factor.to(in[0].toTensor().scalar_type())};
                 }));
  }
}

int AddTarget(Model& model, const std::string& name) {
  const auto input = std::ranges::find(model.inputs, name, &Input::name);
  if (input != model.inputs.end()) return input->slot;
  model.graph.inputs.push_back(model.graph.AddSlot("target"));
  return model.inputs.emplace_back(Input{name, model.graph.inputs.back()}).slot;
}

void AppendOperator(Graph& graph, const std::string& name, int prediction, int target) {
  absl::StatusOr<Node> node = CallOperator(
      name, "", {{"self", Argument::Slot(prediction)}, {"target", Argument::Slot(target)}});
  TORCH_CHECK(node.ok(), node.status().message());
  const int loss = graph.AddSlot("loss");
  graph.slots[loss].shape.emplace();
  node->results = {{{loss}}};
  graph.nodes.push_back(*std::move(node));
  graph.outputs = {Argument::Slot(loss)};
}

// (scores, target), as cross-entropy takes them. transformers has the classes last, and PyTorch
// second.
Stack AlignClasses(const Stack& in) {
  const at::Tensor &scores = in[0].toTensor(), &target = in[1].toTensor();
  if (target.is_floating_point() && target.sizes() == scores.sizes() && scores.dim() == 2) {
    return {scores, target.to(scores.scalar_type())};
  }
  TORCH_CHECK(!target.is_floating_point() && scores.dim() >= 2,
              "cross_entropy needs scores with integer labels, or [samples, classes] of both");
  const auto fits = [&](int64_t dim) { return scores.select(dim, 0).sizes() == target.sizes(); };
  TORCH_CHECK(fits(1) || fits(-1), "the prediction ", scores.sizes(), " does not fit the target ",
              target.sizes());
  TORCH_CHECK(scores.dim() == 2 || !fits(1) || !fits(-1), "the prediction ", scores.sizes(),
              " could have its classes second or last. Compute the loss in the model");
  const at::Tensor last = fits(-1) ? scores : scores.movedim(1, -1);
  return {last.reshape({-1, last.size(-1)}), target.reshape(-1).to(at::kLong)};
}

// (prediction, target), which may differ by sizes of 1 but must not be broadcast.
Stack AlignValues(const Stack& in) {
  const at::Tensor &prediction = in[0].toTensor(), &target = in[1].toTensor();
  TORCH_CHECK(prediction.squeeze().sizes() == target.squeeze().sizes(), "the prediction ",
              prediction.sizes(), " does not fit the target ", target.sizes());
  const auto type = c10::promoteTypes(prediction.scalar_type(), at::kFloat);
  return {prediction.to(type), target.reshape(prediction.sizes()).to(type)};
}

void AppendLoss(Model& model, const std::string& target, const Function& align,
                const std::string& name) {
  Graph& graph = model.graph;
  const Argument output = graph.outputs[0];
  TORCH_CHECK(
      output.slot >= 0 && graph.slots[output.slot].shape &&
          !graph.slots[output.slot].shape->empty(),
      "its first output is not a prediction for each sample. If it is the loss, name no other");
  const Argument given = Argument::Slot(AddTarget(model, target));
  const int prediction = graph.AddSlot("prediction"), aligned = graph.AddSlot("target");
  graph.nodes.push_back(MakeNode("the loss", {output, given}, {prediction, aligned}, align));
  AppendOperator(graph, name, prediction, aligned);
}

}  // namespace

void AppendCrossEntropy(Model& model, const std::string& target) {
  AppendLoss(model, target, AlignClasses, "aten::cross_entropy_loss");
}

void AppendSquaredError(Model& model, const std::string& target) {
  AppendLoss(model, target, AlignValues, "aten::mse_loss");
}

absl::StatusOr<WeighedLoss> WeighLoss(Model& model) {
  Graph& graph = model.graph;
  const Argument loss = graph.outputs[0];
  const auto shape = loss.slot >= 0 ? graph.slots[loss.slot].shape : std::nullopt;
  if (!shape || std::ranges::count(*shape, 1) < std::ssize(*shape) || model.inputs.empty()) {
    return absl::InvalidArgumentError(
        "its first output is not one number, so it is no loss. Export the model with its labels, "
        "or "
        "name a loss and a target, as with --loss=cross_entropy --target=labels");
  }
  graph.outputs = {loss};
  const Terms found(model);
  const int weight = graph.AddSlot("weight");
  if (found.terms.size() == 1 && !found.several && found.terms[0].counting) {
    const Term& term = found.terms[0];
    const Node original = graph.nodes[term.node];
    StopDividing(term, graph.nodes[term.node]);
    graph.nodes.push_back(*term.counting);
    graph.outputs.push_back(Argument::Slot(term.count));
    const int scores = original.arguments[0].slot;
    const auto& classes = graph.slots[std::max(scores, 0)].shape;
    if (original.Find("ignore_index") != nullptr &&
        (!classes || classes->size() < 2 || (*classes)[1] < kManyClasses)) {
      const int right = graph.AddSlot("right"), labels = graph.AddSlot("labels");
      graph.nodes.push_back(MakeNode(
          "the accuracy",
          {original.arguments[0], *original.Find("target"), *original.Find("ignore_index")},
          {right, labels}, CountRightAnswers));
      graph.outputs.insert(graph.outputs.end(), {Argument::Slot(right), Argument::Slot(labels)});
    }
    return WeighedLoss();
  }

  WeighedLoss weighed;
  if (!found.terms.empty()) {
    weighed.counter = MakeCounter(model, found.terms);
    weighed.exact = weighed.counter.has_value();
  }
  if (weighed.counter) DivideByBatchCounts(model, found.terms);
  const int sum = graph.AddSlot("sum");
  graph.nodes.push_back(MakeNode("the loss's weight", {loss, Argument::Slot(model.inputs[0].slot)},
                                 {sum, weight}, [](const Stack& in) -> Stack {
                                   const int64_t samples = in[1].toTensor().size(0);
                                   return {in[0].toTensor() * samples, Count(samples)};
                                 }));
  graph.outputs = {Argument::Slot(sum), Argument::Slot(weight)};
  return weighed;
}

}  // namespace baton::exported::internal
