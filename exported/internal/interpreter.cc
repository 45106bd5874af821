#include "baton/exported/internal/interpreter.h"

#include <ATen/ScalarOps.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"

namespace baton::exported::internal {
namespace {

using c10::IValue;
using c10::TypeKind;

// `length` is that of a list for which one number may stand, as in a convolution's stride.
std::optional<IValue> Convert(const IValue& value, const c10::TypePtr& type, int length) {
  const bool whole = value.isInt() || value.isBool();
  switch (type->kind()) {
    case TypeKind::OptionalType:
      if (value.isNone()) return value;
      return Convert(value, type->containedType(0), length);
    case TypeKind::TensorType:
      if (value.isScalar()) return at::native::wrapped_scalar_tensor(value.toScalar());
      if (value.isNone()) return at::Tensor();
      if (value.isTensor()) return value;
      break;
    case TypeKind::NumberType:
      if (value.isScalar()) return value;
      break;
    case TypeKind::IntType:
      if (whole) return value.toScalar().toLong();
      break;
    case TypeKind::BoolType:
      if (whole) return value.toScalar().toBool();
      break;
    case TypeKind::FloatType:
      if (whole || value.isDouble()) return value.toScalar().toDouble();
      break;
    case TypeKind::StringType:
      if (value.isString()) return value;
      break;
    case TypeKind::DeviceObjType:
      if (value.isDevice()) return value;
      break;
    case TypeKind::ListType: {
      if (!value.isList() && !(value.isScalar() && length > 0)) break;
      c10::impl::GenericList list(type->containedType(0));
      for (const IValue& item : value.isList() ? value.toListRef().vec() : Stack(length, value)) {
        std::optional<IValue> converted = Convert(item, type->containedType(0), 0);
        if (!converted) return std::nullopt;
        list.push_back(*std::move(converted));
      }
      return list;
    }
    default:
      break;
  }
  return std::nullopt;
}

bool ChangesStatistics(const Node& node, const Stack& arguments, const Pass& pass) {
  const auto is_statistic = [&](const IValue& value) {
    return value.isTensor() && value.toTensor().defined() &&
           std::ranges::any_of(pass.statistics, [&](const at::Tensor& statistic) {
             return statistic.is_alias_of(value.toTensor());
           });
  };
  return std::ranges::any_of(node.written, [&](int index) {
    const IValue& value = arguments[index];
    return value.isList() ? std::ranges::any_of(value.toListRef(), is_statistic)
                          : is_statistic(value);
  });
}

void Store(const Node& node, Stack& results, Stack& slots) {
  TORCH_CHECK(results.size() >= node.results.size(), "it gave too few results");
  for (size_t i = 0; i < node.results.size(); ++i) {
    const auto& [targets, is_list] = node.results[i];
    if (!is_list) {
      if (targets[0] >= 0) slots[targets[0]] = std::move(results[i]);
      continue;
    }
    const c10::ArrayRef<IValue> items = results[i].toListRef();
    TORCH_CHECK(items.size() == targets.size(), "it gave ", items.size(), " tensors, but ",
                targets.size(), " when it was exported");
    for (size_t j = 0; j < items.size(); ++j) slots[targets[j]] = items[j];
  }
}

void RunNode(const Node& node, Stack& stack, Stack& slots, const Pass& pass) {
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    IValue value = Evaluate(node.arguments[i], slots, pass);
    // Constants were coerced when the node was resolved.
    const bool ready = node.schema == nullptr || node.arguments[i].is_constant();
    stack.push_back(ready ? std::move(value) : Coerce(value, node.schema->arguments()[i]));
  }
  if (!pass.training && node.in_place && ChangesStatistics(node, stack, pass)) {
    Stack unchanged;
    for (const int index : node.written) unchanged.push_back(stack[index]);
    stack = std::move(unchanged);
  } else {
    node.run(stack, pass);
  }
  Store(node, stack, slots);
  stack.clear();
  for (const int slot : node.released) slots[slot] = IValue();
}

}  // namespace

IValue Coerce(const IValue& value, const c10::Argument& parameter) {
  std::optional<IValue> converted = Convert(value, parameter.type(), parameter.N().value_or(0));
  TORCH_CHECK(converted, "its argument '", parameter.name(), "' must be ", parameter.type()->str(),
              ", not ", value.tagKind());
  return *std::move(converted);
}

IValue Evaluate(const Argument& argument, const Stack& slots, const Pass& pass) {
  if (!pass.training && argument.in_evaluation) return *argument.in_evaluation;
  if (argument.kind == Argument::Kind::kConstant) return argument.constant;
  if (argument.kind == Argument::Kind::kSlot) return slots[argument.slot];
  if (argument.kind == Argument::Kind::kDevice) return pass.device;
  c10::impl::GenericList list(c10::AnyType::get());
  for (const Argument& item : argument.items) list.push_back(Evaluate(item, slots, pass));
  return list;
}

void RunNodes(std::span<const Node> nodes, Stack& slots, const Pass& pass) {
  Stack stack;
  for (const Node& node : nodes) {
    try {
      RunNode(node, stack, slots, pass);
    } catch (const std::exception& error) {
      throw std::runtime_error(absl::StrCat(node.name, node.module.empty() ? "" : " in ",
                                            node.module, ": ",
                                            base::FromException(error).message()));
    }
  }
}

Stack RunGraph(const Graph& graph, std::span<const IValue> inputs, const Pass& pass) {
  TORCH_CHECK(inputs.size() == graph.inputs.size(), "its subgraph takes ", graph.inputs.size(),
              " values, not ", inputs.size());
  Stack slots(graph.slots.size());
  for (size_t i = 0; i < inputs.size(); ++i) slots[graph.inputs[i]] = inputs[i];
  RunNodes(graph.nodes, slots, pass);
  Stack outputs;
  for (const Argument& output : graph.outputs) outputs.push_back(Evaluate(output, slots, pass));
  return outputs;
}

}  // namespace baton::exported::internal
