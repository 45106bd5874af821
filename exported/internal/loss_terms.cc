#include "baton/exported/internal/loss_terms.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "baton/exported/internal/kernels.h"
#include "baton/exported/internal/loss_parts.h"
#include "baton/exported/internal/operators.h"

namespace baton::exported::internal {
namespace {

using Function = std::function<Stack(const Stack&)>;
using Kind = LossPart::Kind;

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

// Returns a copy of `model` in which `mask.type_as(hidden)` and its like do not read `hidden`, so
// that they can be counted without running the model.
Model WithoutTemplates(Model model) {
  for (Node& node : model.graph.nodes) {
    if (node.schema == nullptr || node.result() < 0 || !node.name.ends_with("_as")) continue;
    const SlotInfo& result = model.graph.slots[node.result()];
    const Argument self = node.arguments[0];
    if (self.slot < 0 || !result.shape) continue;
    Argument sizes = {.kind = Argument::Kind::kList};
    for (const int64_t size : *result.shape) sizes.items.push_back(Argument::Constant(size));
    absl::StatusOr<Node> plain = absl::NotFoundError("");
    if (node.name == "aten::type_as") {
      plain = CallOperator("aten::to", "dtype",
                           {{"self", self}, {"dtype", Argument::Constant(result.dtype)}});
    } else if (node.name == "aten::expand_as" &&
               model.graph.slots[self.slot].dynamic_sizes == result.dynamic_sizes) {
      plain = CallOperator("aten::expand", "", {{"self", self}, {"size", sizes}});
    } else if ((node.name == "aten::view_as" || node.name == "aten::reshape_as") &&
               std::ranges::count(*result.shape, -1) <= 1) {
      plain = CallOperator("aten::reshape", "", {{"self", self}, {"shape", sizes}});
    }
    if (!plain.ok()) continue;
    plain->results = std::move(node.results);
    node = *std::move(plain);
  }
  return model;
}

// Appends what computes the part's count, or its factor, and returns that.
Argument AppendCount(Graph& graph, const LossPart& part) {
  const Node node = graph.nodes[part.node];
  if (part.kind == Kind::kSum) return Argument::Constant(1.0);
  if (part.kind == Kind::kFactor) return node.arguments[part.argument];
  const int count = graph.AddSlot("count");
  graph.nodes.push_back(
      part.kind == Kind::kLabelMean
          ? MakeNode("the loss's count",
                     {*node.Find("target"), *node.Find("weight"), *node.Find("ignore_index")},
                     {count}, CountLabels)
          : MakeNode("the loss's count", {node.arguments[0]}, {count},
                     [](const Stack& in) -> Stack { return {Count(in[0].toTensor().numel())}; }));
  return Argument::Slot(count);
}

// Makes the node of a mean give its sum, undivided.
void StopDividing(Node& node) {
  if (node.Find("reduction") != nullptr) {
    *node.Find("reduction") = Argument::Constant(int64_t{at::Reduction::Sum});
  } else {
    node = MakeNode("the loss's sum", {node.arguments[0]}, {node.result()},
                    [](const Stack& in) -> Stack { return {in[0].toTensor().sum()}; });
  }
}

// Returns the model that computes the columns of `kCounts`.
Model MakeCounter(Model model, const std::vector<LossPart>& parts) {
  model.graph.outputs = {Argument::Constant(1.0)};
  for (const LossPart& part : parts) model.graph.outputs.push_back(AppendCount(model.graph, part));
  Prune(model.graph, /*keep_effects=*/false);
  Seal(model.graph);
  return model;
}

// Appends `node`, with the whole batch's factor in place of the microbatch's.
void AppendWithBatchFactor(Graph& graph, Node node, int argument, int counts, int column) {
  const SlotInfo& info = graph.slots[node.arguments[argument].slot];
  const at::ScalarType dtype = info.dtype == at::kDouble ? at::kDouble : at::kFloat;
  const bool as_tensor =
      node.schema->arguments()[argument].type()->kind() == c10::TypeKind::TensorType;
  const bool divides = node.name.starts_with("aten::div");
  const int factor = graph.AddSlot("factor");
  graph.slots[factor].is_tensor = as_tensor;
  graph.nodes.push_back(MakeNode(
      "a factor of the loss", {Argument::Slot(counts)}, {factor}, [=](const Stack& in) -> Stack {
        const at::Tensor row = in[0].toTensor()[0];
        at::Tensor value = row[column] / row[0];
        // A batch with nothing to count adds nothing.
        if (divides) value = value.masked_fill(value.eq(0), HUGE_VAL);
        return {as_tensor ? c10::IValue(value.to(dtype)) : c10::IValue(value.item())};
      }));
  node.arguments[argument] = Argument::Slot(factor);
  graph.nodes.push_back(std::move(node));
}

// Appends `node`, which gives a sum, and divides that by the microbatch's share of the batch's
// count.
void AppendOverBatchCount(Graph& graph, Node node, int counts, int column) {
  const int sum = graph.AddSlot("sum");
  const int term = std::exchange(node.results[0].slots[0], sum);
  graph.nodes.push_back(std::move(node));
  graph.nodes.push_back(
      MakeNode("a term of the loss", {Argument::Slot(sum), Argument::Slot(counts)}, {term},
               [column](const Stack& in) -> Stack {
                 const at::Tensor count = in[1].toTensor().select(1, column).sum();
                 const at::Tensor factor = at::where(count.ne(0), count.reciprocal(), 0);
                 const at::Tensor& total = in[0].toTensor();
                 return {total * factor.to(c10::promoteTypes(total.scalar_type(), at::kFloat))};
               }));
}

// Makes the loss an estimate of the whole batch's, whose mean over the microbatches is exact.
void UseBatchCounts(Model& model, const std::vector<LossPart>& parts) {
  Graph& graph = model.graph;
  const int counts = graph.AddSlot("counts");
  graph.inputs.push_back(counts);
  model.inputs.push_back({kCounts, counts});
  std::vector<int> columns(graph.nodes.size());
  for (int i = 0; i < std::ssize(parts); ++i) columns[parts[i].node] = i + 1;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (columns[i] == 0) {
      graph.nodes.push_back(std::move(nodes[i]));
    } else if (const LossPart& part = parts[columns[i] - 1]; part.kind == Kind::kFactor) {
      AppendWithBatchFactor(graph, std::move(nodes[i]), part.argument, counts, columns[i]);
    } else {
      if (part.kind != Kind::kSum) StopDividing(nodes[i]);
      AppendOverBatchCount(graph, std::move(nodes[i]), counts, columns[i]);
    }
  }
}

// For a loss that is one mean: outputs its sum and its count, and the accuracy's where it has one.
void OutputSumAndCount(Graph& graph, const LossPart& part) {
  const Node original = graph.nodes[part.node];
  graph.outputs.push_back(AppendCount(graph, part));
  StopDividing(graph.nodes[part.node]);
  const auto& classes = graph.slots[original.arguments[0].slot].shape;
  if (part.kind != Kind::kLabelMean ||
      (classes && classes->size() >= 2 && (*classes)[1] >= kManyClasses)) {
    return;
  }
  const int right = graph.AddSlot("right"), labels = graph.AddSlot("labels");
  graph.nodes.push_back(
      MakeNode("the accuracy",
               {original.arguments[0], *original.Find("target"), *original.Find("ignore_index")},
               {right, labels}, CountRightAnswers));
  graph.outputs.insert(graph.outputs.end(), {Argument::Slot(right), Argument::Slot(labels)});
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
              "cross_entropy needs scores with integer labels, or [samples, classes] of both. Save "
              "the target's labels with .long()");
  const auto fits = [&](int64_t dim) { return scores.select(dim, 0).sizes() == target.sizes(); };
  TORCH_CHECK(fits(1) || fits(-1), "the prediction ", scores.sizes(), " does not fit the target ",
              target.sizes(), ". Save the target without the dimension of the classes");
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
  if (loss.slot < 0 || !graph.slots[loss.slot].has_one_element() || model.inputs.empty()) {
    return absl::InvalidArgumentError(
        "its first output is not one number, so it is no loss. Export the model with its labels, "
        "or name a loss and a target, as with --loss=cross_entropy --target=labels");
  }
  graph.outputs = {loss};
  Model plain = WithoutTemplates(model);
  auto [parts, several, linear] = FindLossParts(plain);
  if (parts.size() == 1 && !several &&
      (parts[0].kind == Kind::kLabelMean || parts[0].kind == Kind::kSelectedMean)) {
    OutputSumAndCount(graph, parts[0]);
    return WeighedLoss();
  }

  const bool counted = std::erase_if(parts, [](const LossPart& it) { return !it.countable; }) == 0;
  WeighedLoss weighed = {.counter = std::nullopt, .exact = linear && counted};
  if (!parts.empty()) {
    weighed.counter = MakeCounter(std::move(plain), parts);
    UseBatchCounts(model, parts);
  }
  const int sum = graph.AddSlot("sum"), weight = graph.AddSlot("weight");
  graph.nodes.push_back(MakeNode("the loss's weight", {loss, Argument::Slot(model.inputs[0].slot)},
                                 {sum, weight}, [](const Stack& in) -> Stack {
                                   const int64_t samples = in[1].toTensor().size(0);
                                   return {in[0].toTensor() * samples, Count(samples)};
                                 }));
  graph.outputs = {Argument::Slot(sum), Argument::Slot(weight)};
  return weighed;
}

}  // namespace baton::exported::internal
