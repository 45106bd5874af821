#include "baton/serialization/read/tree.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/known_objects.h"

namespace baton::serialization::internal {
namespace {

// What tensors and text count for against `max_objects`, besides one each. A tensor counts again at
// each level above it, because `Flatten` gives it a name and a path.
constexpr int64_t kTensorCost = 32;
constexpr int64_t kBytesPerObject = 32;

class TreeBuilder {
 public:
  TreeBuilder(const pickle::Graph& graph, const Source& file, Context& context, StorageLoader load)
      : graph_(graph),
        name_(file.name()),
        context_(context),
        rebuilder_{graph, name_, load, *this},
        visits_(graph.size(), Visit::kNever) {}

  absl::StatusOr<Value> operator()(pickle::Ref ref) { return Convert(ref); }

 private:
  enum class Visit : uint8_t { kNever, kInProgress, kDone, kRemembered };

  struct Converted {
    Value value;
    int64_t cost;
    int64_t tensors;
    int height;
  };

  absl::Status Spend(int64_t cost) {
    if (cost > context_.options.max_objects - context_.objects) return TooMany();
    context_.objects += cost;
    return absl::OkStatus();
  }

  [[gnu::cold, gnu::noinline]] absl::Status TooMany() const {
    return absl::ResourceExhaustedError(absl::StrCat(
        "counting shared objects wherever they stand, it holds more than the limit of ",
        context_.options.max_objects, " objects (max_objects)"));
  }

  absl::Status Reach(int depth) {
    deepest_ = std::max(deepest_, depth);
    return depth <= context_.options.max_depth ? absl::OkStatus() : TooDeep();
  }

  [[gnu::cold, gnu::noinline]] absl::Status TooDeep() const {
    return absl::ResourceExhaustedError(absl::StrCat("its nesting is deeper than the limit of ",
                                                     context_.options.max_depth, " (max_depth)"));
  }

  absl::StatusOr<Value> Convert(pickle::Ref ref) {
    ABSL_RETURN_IF_ERROR(Spend(1));
    if (graph_.type(ref) == pickle::Type::kNone) return Value();
    if (graph_.type(ref) == pickle::Type::kBool) return Value(graph_.integer(ref) != 0);
    if (graph_.type(ref) == pickle::Type::kInt) return Value(graph_.integer(ref));
    if (graph_.type(ref) == pickle::Type::kFloat) return Value(graph_.real(ref));
    if (visits_[ref] == Visit::kInProgress) return cycle_;
    if (visits_[ref] == Visit::kRemembered) return Recall(remembered_.at(ref));
    ABSL_RETURN_IF_ERROR(Reach(depth_ + 1));
    return ConvertAndCount(ref);
  }

  absl::StatusOr<Value> Recall(const Converted& known) {
    tensors_ += known.tensors;
    ABSL_RETURN_IF_ERROR(Reach(depth_ + known.height));
    ABSL_RETURN_IF_ERROR(Spend(known.cost));
    return known.value;
  }

  absl::StatusOr<Value> ConvertAndCount(pickle::Ref ref) {
    // An object that is not shared itself comes up again if it stands in shared arguments. It is
    // remembered then, so nothing is converted more than twice.
    const bool remember = graph_.shared(ref) || visits_[ref] == Visit::kDone;
    const int64_t spent = context_.objects;
    const int64_t tensors = tensors_;
    const int deepest = std::exchange(deepest_, ++depth_);
    visits_[ref] = Visit::kInProgress;
    absl::StatusOr<Value> value = ConvertAnew(ref);
    if (!value.ok()) return value;
    --depth_;
    if (value->is_tensor()) tensors_ = tensors + 1;
    const absl::Status paid = Spend(value->is_tensor() ? kTensorCost : 2 * (tensors_ - tensors));
    if (!paid.ok()) {
      value = paid;
    } else if (remember) {
      remembered_[ref] = {*value, context_.objects - spent, tensors_ - tensors, deepest_ - depth_};
    }
    visits_[ref] = remember ? Visit::kRemembered : Visit::kDone;
    deepest_ = std::max(deepest_, deepest);
    return value;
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
      absl::StatusOr<Value> key = Convert(refs[i]);
      if (!key.ok()) return key.status();
      const int64_t key_cost = std::min<int64_t>(context_.objects - spent, INT32_MAX);
      const int64_t tensors = tensors_;
      absl::StatusOr<Value> value = Convert(refs[i + 1]);
      if (!value.ok()) return depth_ > 4 ? value.status() : Under(*key, value.status());
      ABSL_RETURN_IF_ERROR(Spend(key_cost * std::min<int64_t>(tensors_ - tensors, INT32_MAX)));
      entries.emplace_back(*std::move(key), *std::move(value));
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

  absl::StatusOr<Value> ConvertPersistent(pickle::Ref ref) {
    const pickle::Ref id = graph_.items(ref)[0];
    const std::span<const pickle::Ref> fields = graph_.items(id);
    const std::string_view tag = fields.size() > 1 ? graph_.text(fields[0]) : "";
    if (tag == "module") return Convert(fields[1]);  // The class; the rest is its source code.
    if (tag == "storage") return rebuilder_.Storage(ref);
    ABSL_ASSIGN_OR_RETURN(Value value, Convert(id));
    return Value::Object({.type = "<persistent id>", .arguments = {std::move(value)}});
  }

  absl::StatusOr<Value> ConvertObject(pickle::Ref call) {
    InertObject object;
    ABSL_ASSIGN_OR_RETURN(Value callable, Convert(graph_.callable(call)));
    ABSL_ASSIGN_OR_RETURN(object.arguments, ConvertItems(graph_.items(graph_.arguments(call))));
    if (callable.kind() == Value::Kind::kGlobal) {
      object.type = callable.as_string();
    } else {
      object.type = "<call>";
      object.arguments.insert(object.arguments.begin(), std::move(callable));
    }
    ABSL_ASSIGN_OR_RETURN(object.state, Convert(graph_.state(call)));
    ABSL_ASSIGN_OR_RETURN(object.items, ConvertItems(graph_.items(call)));
    ABSL_ASSIGN_OR_RETURN(object.entries, ConvertEntries(graph_.entries(call)));
    return Interpret(std::move(object), name_);
  }

  absl::StatusOr<Value> ConvertCall(pickle::Ref ref) {
    const Call call = {.function = graph_.text(graph_.callable(ref)),
                       .arguments = graph_.items(graph_.arguments(ref)),
                       .state = graph_.state(ref)};
    const TensorMaker make = FindTensorMaker(graph_, call);
    return make != nullptr ? make(rebuilder_, call) : ConvertObject(ref);
  }

  absl::StatusOr<Value> ConvertAnew(pickle::Ref ref) {
    using enum pickle::Type;
    const pickle::Type type = graph_.type(ref);
    if (type == kCall) return ConvertCall(ref);
    if (type == kPersistent) return ConvertPersistent(ref);
    if (type <= kGlobal) return ConvertText(ref);
    if (type == kDict) {
      ABSL_ASSIGN_OR_RETURN(auto entries, ConvertEntries(graph_.entries(ref)));
      return Value::Dict(std::move(entries));
    }
    ABSL_ASSIGN_OR_RETURN(auto items, ConvertItems(graph_.items(ref)));
    if (type == kList) return Value::List(std::move(items));
    return type == kTuple ? Value::Tuple(std::move(items)) : Value::SetOf(std::move(items));
  }

  const pickle::Graph& graph_;
  const std::string name_;
  Context& context_;
  const Rebuilder rebuilder_;
  const Value cycle_ = Value::Object({.type = "<cycle>"});
  std::vector<Visit> visits_;  // For each Ref.
  absl::flat_hash_map<pickle::Ref, Converted> remembered_;
  int64_t tensors_ = 0;
  int depth_ = 0;
  int deepest_ = 0;
};

}  // namespace

absl::StatusOr<Value> BuildTree(const pickle::Graph& graph, const Source& file, Context& context,
                                StorageLoader load) {
  absl::StatusOr<Value> tree = TreeBuilder(graph, file, context, load)(graph.root());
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
