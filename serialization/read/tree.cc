#include "baton/serialization/read/tree.h"

#include <algorithm>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/known_objects.h"

namespace baton::serialization::internal {
namespace {

// What things cost in objects, besides one each. A tensor costs again at each level above it,
// because `Flatten` gives it a name and a path.
constexpr int64_t kTensorCost = 32;
constexpr int64_t kBytesPerObject = 32;

class TreeBuilder {
 public:
  TreeBuilder(const pickle::Graph& graph, const Source& file, Context& context, StorageLoader load)
      : graph_(graph),
        name_(file.name()),
        context_(context),
        load_(load),
        slots_(graph.size(), kUnseen) {}

  absl::StatusOr<Value> Convert(pickle::Ref ref) {
    ABSL_RETURN_IF_ERROR(Spend(1));
    if (graph_.type(ref) == pickle::Type::kNone) return Value();
    if (graph_.type(ref) == pickle::Type::kBool) return Value(graph_.integer(ref) != 0);
    if (graph_.type(ref) == pickle::Type::kInt) return Value(graph_.integer(ref));
    if (graph_.type(ref) == pickle::Type::kFloat) return Value(graph_.real(ref));
    if (slots_[ref] == kInProgress) return cycle_;
    if (slots_[ref] != kUnseen) {
      const Converted& known = converted_[slots_[ref]];
      tensors_ += known.tensors;
      ABSL_RETURN_IF_ERROR(Reach(depth_ + known.height));
      ABSL_RETURN_IF_ERROR(Spend(known.cost));
      return known.value;
    }
    const int64_t spent = context_.objects;
    const int64_t tensors = tensors_;
    const int deepest = std::exchange(deepest_, 0);
    slots_[ref] = kInProgress;
    ABSL_RETURN_IF_ERROR(Reach(++depth_));
    ABSL_ASSIGN_OR_RETURN(Value value, ConvertAnew(ref));
    --depth_;
    if (value.is_tensor()) tensors_ = tensors + 1;
    ABSL_RETURN_IF_ERROR(Spend(value.is_tensor() ? kTensorCost : 2 * (tensors_ - tensors)));
    slots_[ref] = converted_.size();
    converted_.push_back({value, context_.objects - spent, tensors_ - tensors, deepest_ - depth_});
    deepest_ = std::max(deepest_, deepest);
    return value;
  }

 private:
  static constexpr uint32_t kUnseen = UINT32_MAX;
  static constexpr uint32_t kInProgress = UINT32_MAX - 1;

  struct Converted {
    Value value;
    int64_t cost;
    int64_t tensors;
    int height;
  };

  absl::Status Spend(int64_t cost) {
    if (cost <= context_.options.max_objects - context_.objects) [[likely]] {
      context_.objects += cost;
      return absl::OkStatus();
    }
    return absl::ResourceExhaustedError(absl::StrCat(
        "counting shared objects wherever they stand, it holds more than the limit of ",
        context_.options.max_objects, " objects (max_objects)"));
  }

  absl::Status Reach(int depth) {
    deepest_ = std::max(deepest_, depth);
    if (depth <= context_.options.max_depth) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat("its nesting is deeper than the limit of ",
                                                     context_.options.max_depth, " (max_depth)"));
  }

  absl::StatusOr<std::vector<Value>> ConvertItems(std::span<const pickle::Ref> refs) {
    std::vector<Value> items;
    items.reserve(refs.size());
    for (const pickle::Ref ref : refs) {
      ABSL_ASSIGN_OR_RETURN(items.emplace_back(), Convert(ref));
    }
    return items;
  }

  absl::StatusOr<std::vector<Value::Entry>> ConvertEntries(std::span<const pickle::Ref> refs) {
    std::vector<Value::Entry> entries;
    entries.reserve(refs.size() / 2);
    for (size_t i = 0; i < refs.size(); i += 2) {
      const int64_t spent = context_.objects;
      ABSL_ASSIGN_OR_RETURN(Value key, Convert(refs[i]));
      const int64_t key_cost = std::min<int64_t>(context_.objects - spent, INT32_MAX);
      const int64_t tensors = tensors_;
      absl::StatusOr<Value> value = Convert(refs[i + 1]);
      if (!value.ok()) return depth_ > 4 ? value.status() : Under(key, value.status());
      ABSL_RETURN_IF_ERROR(Spend(key_cost * std::min<int64_t>(tensors_ - tensors, INT32_MAX)));
      entries.emplace_back(std::move(key), *std::move(value));
    }
    return entries;
  }

  static absl::Status Under(const Value& key, const absl::Status& status) {
    return base::Within(absl::StrCat("key ", key.ToString(100)), status);
  }

  absl::StatusOr<Value> ConvertText(pickle::Ref ref) {
    const std::string_view text = graph_.text(ref);
    ABSL_RETURN_IF_ERROR(Spend(std::ssize(text) / kBytesPerObject));
    const pickle::Type type = graph_.type(ref);
    if (type == pickle::Type::kBigInt) return Value::BigInt(std::string(text));
    if (type == pickle::Type::kGlobal) return Value::Global(std::string(text));
    if (type == pickle::Type::kString || (type == pickle::Type::kOldString && IsUtf8(text))) {
      return Value(text);
    }
    return Value::Bytes(std::string(text));
  }

  // Calls `use` with a Rebuilder that converts through this object.
  template <typename Use>
  auto WithRebuilder(Use use) {
    const auto convert = [this](pickle::Ref ref) { return Convert(ref); };
    return use(Rebuilder{graph_, name_, load_, convert});
  }

  absl::StatusOr<Value> ConvertPersistent(pickle::Ref ref) {
    const pickle::Ref id = graph_.items(ref)[0];
    const std::span<const pickle::Ref> fields = graph_.items(id);
    const std::string_view tag = fields.size() > 1 ? graph_.text(fields[0]) : "";
    if (tag == "module") return Convert(fields[1]);  // The class; the rest is its source code.
    if (tag == "storage") {
      ABSL_ASSIGN_OR_RETURN(
          TensorSpec spec, WithRebuilder([&](const Rebuilder& from) { return from.Storage(ref); }));
      if (c10::isQIntType(spec.dtype)) spec.dtype = c10::toUnderlying(spec.dtype);
      return MakeLazy(std::move(spec));
    }
    ABSL_ASSIGN_OR_RETURN(Value value, Convert(id));
    return Value::Object({.type = "<persistent id>", .arguments = {std::move(value)}});
  }

  absl::StatusOr<Value> ConvertObject(const pickle::Mutable& call) {
    InertObject object;
    ABSL_ASSIGN_OR_RETURN(Value callable, Convert(call.callable));
    ABSL_ASSIGN_OR_RETURN(object.arguments, ConvertItems(graph_.items(call.arguments)));
    if (callable.kind() == Value::Kind::kGlobal) {
      object.type = callable.as_string();
    } else {
      object.type = "<call>";
      object.arguments.insert(object.arguments.begin(), std::move(callable));
    }
    ABSL_ASSIGN_OR_RETURN(object.state, Convert(call.state));
    ABSL_ASSIGN_OR_RETURN(object.items, ConvertItems(call.items));
    ABSL_ASSIGN_OR_RETURN(object.entries, ConvertEntries(call.entries));
    return Interpret(std::move(object), name_);
  }

  absl::StatusOr<Value> ConvertCall(const pickle::Mutable& call) {
    ABSL_ASSIGN_OR_RETURN(std::optional<Value> tensor, WithRebuilder([&](const Rebuilder& from) {
                            return from.Call(graph_.text(call.callable),
                                             graph_.items(call.arguments));
                          }));
    if (tensor) return *std::move(tensor);
    return ConvertObject(call);
  }

  absl::StatusOr<Value> ConvertAnew(pickle::Ref ref) {
    using enum pickle::Type;
    const pickle::Type type = graph_.type(ref);
    if (type == kCall) return ConvertCall(graph_.details(ref));
    if (type == kPersistent) return ConvertPersistent(ref);
    if (type <= kGlobal) return ConvertText(ref);
    if (type == kDict) {
      ABSL_ASSIGN_OR_RETURN(auto entries, ConvertEntries(graph_.details(ref).entries));
      return Value::Dict(std::move(entries));
    }
    ABSL_ASSIGN_OR_RETURN(auto items, ConvertItems(graph_.items(ref)));
    if (type == kList) return Value::List(std::move(items));
    return type == kTuple ? Value::Tuple(std::move(items)) : Value::SetOf(std::move(items));
  }

  const pickle::Graph& graph_;
  const std::string name_;
  Context& context_;
  const StorageLoader load_;
  const Value cycle_ = Value::Object({.type = "<cycle>"});
  std::vector<uint32_t> slots_;  // For each Ref, its place in `converted_`.
  std::deque<Converted> converted_;
  int64_t tensors_ = 0;
  int depth_ = 0;
  int deepest_ = 0;
};

}  // namespace

absl::StatusOr<Value> BuildTree(const pickle::Graph& graph, const Source& file, Context& context,
                                StorageLoader load) {
  absl::StatusOr<Value> tree = TreeBuilder(graph, file, context, load).Convert(graph.root());
  if (!tree.ok()) return base::Within(file.name(), tree.status());
  return tree;
}

absl::StatusOr<Value> Unpickle(std::string_view bytes, const Source& file, Context& context,
                               StorageLoader load) {
  const absl::StatusOr<pickle::Graph> graph = pickle::Parse(bytes, context.options.max_objects);
  if (absl::IsOutOfRange(graph.status())) return file.Damaged(graph.status().message());
  if (!graph.ok()) return base::Within(file.name(), graph.status());
  return BuildTree(*graph, file, context, load);
}

absl::StatusOr<Stored> NoStorages(const StorageId& id) {
  return absl::DataLossError(absl::StrCat("the storage ", Quoted(id.key), " is missing"));
}

}  // namespace baton::serialization::internal
