#include "baton/exported/internal/operators.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/exported/internal/interpreter.h"

namespace baton::exported::internal {
namespace {

// These operators have tensors in their schemas, but reach files, the console or autograd's engine.
constexpr auto kForbidden = std::to_array<std::string_view>(
    {"aten::from_file", "aten::save", "aten::_print", "aten::_backward", "aten::backward"});
// These operators have no tensors in their schemas, and only check sizes.
constexpr auto kAssertions = std::to_array<std::string_view>(
    {"aten::_assert_scalar", "aten::sym_constrain_range", "aten::sym_constrain_range_for_size"});

bool HoldsTensors(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         std::ranges::any_of(type->containedTypes(), HoldsTensors);
}

bool AnyTensor(const std::vector<c10::Argument>& arguments) {
  return std::ranges::any_of(arguments, [](const auto& it) { return HoldsTensors(it.type()); });
}

bool IsAllowed(const c10::FunctionSchema& schema) {
  return std::ranges::count(kForbidden, schema.name()) == 0 &&
         (AnyTensor(schema.arguments()) || AnyTensor(schema.returns()) ||
          std::ranges::count(kAssertions, schema.name()) > 0);
}

bool IsFixed(const Argument& argument) {
  return argument.is_constant() ||
         (argument.kind == Argument::Kind::kList && std::ranges::all_of(argument.items, IsFixed));
}

std::vector<Argument> InSchemaOrder(const c10::FunctionSchema& schema, NamedArguments given) {
  for (const auto& [name, argument] : given) {
    TORCH_CHECK(schema.argumentIndexWithName(name), "this LibTorch's has no argument '", name, "'");
  }
  std::vector<Argument> arguments;
  for (const c10::Argument& parameter : schema.arguments()) {
    const auto found =
        std::ranges::find(given, parameter.name(), &NamedArguments::value_type::first);
    TORCH_CHECK(found != given.end() || parameter.default_value(), "its argument '",
                parameter.name(), "' is missing");
    Argument argument = found != given.end() ? std::move(found->second)
                                             : Argument::Constant(*parameter.default_value());
    // A factory that names no device must still make its tensor where the others are.
    if (parameter.name() == "device" && argument.is_none() && !AnyTensor(schema.arguments())) {
      argument.kind = Argument::Kind::kDevice;
    }
    arguments.push_back(IsFixed(argument)
                            ? Argument::Constant(Coerce(Evaluate(argument, {}, {}), parameter))
                            : std::move(argument));
  }
  return arguments;
}

void NoteAliases(Node& node) {
  const auto aliases = [](const c10::Argument& it) { return it.alias_info() != nullptr; };
  const Argument* training = node.Find("training");
  const bool frozen =
      training != nullptr && training->constant.isBool() && !training->constant.toBool();
  const bool returns_views = std::ranges::any_of(node.schema->returns(), aliases);
  for (int i = 0; i < std::ssize(node.arguments); ++i) {
    const c10::Argument& parameter = node.schema->arguments()[i];
    const bool writes = aliases(parameter) && parameter.alias_info()->isWrite();
    // The schemas of batch and instance norm do not admit that they update their running
    // statistics.
    const bool statistic = parameter.name() == "running_mean" || parameter.name() == "running_var";
    if (writes || (statistic && !frozen)) node.written.push_back(i);
    if (aliases(parameter) && returns_views) node.viewed.push_back(i);
    node.in_place |= writes && std::ranges::all_of(node.schema->returns(), aliases);
  }
}

}  // namespace

absl::StatusOr<Node> CallOperator(const std::string& name, const std::string& overload,
                                  NamedArguments arguments) {
  if (!name.starts_with("aten::")) return absl::UnimplementedError("it is not one of ATen's");
  const auto found = c10::Dispatcher::singleton().findSchema({name, overload});
  if (!found) return absl::UnimplementedError("this LibTorch lacks it");
  if (!IsAllowed(found->schema())) {
    return absl::PermissionDeniedError("a program may only compute with tensors");
  }
  return base::Catching([&]() -> absl::StatusOr<Node> {
    Node node = {.name = name,
                 .schema = &found->schema(),
                 .arguments = InSchemaOrder(found->schema(), std::move(arguments)),
                 .run = [handle = *found](Stack& stack, const Pass&) { handle.callBoxed(stack); }};
    NoteAliases(node);
    return node;
  });
}

}  // namespace baton::exported::internal
