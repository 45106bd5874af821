#include "baton/exported/internal/graph_reader.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "baton/exported/internal/arithmetic.h"
#include "baton/exported/internal/control_flow.h"
#include "baton/exported/internal/kernels.h"
#include "baton/exported/internal/operators.h"
#include "baton/serialization/read/pt2.h"

namespace baton::exported::internal {
namespace {

using c10::IValue;
using serialization::Value;

// JSON has no infinity or NaN, so those are strings.
double Real(const Value& json) {
  double value = 0;
  return json.is_string() && absl::SimpleAtod(json.as_string(), &value) ? value : json.as_float();
}

at::ScalarType Dtype(const Value& json) {
  const auto dtype = serialization::internal::ExportedDtype(json.as_int());
  TORCH_CHECK(dtype, "there is no dtype ", json.as_int());
  return *dtype;
}

// Looks up an enum's member. The schema numbers them from 1.
template <typename T>
IValue Member(std::initializer_list<T> members, const Value& number) {
  TORCH_CHECK(number.as_int() >= 1 && number.as_int() <= std::ssize(members),
              "there is no layout or memory format ", number.as_int());
  return members.begin()[number.as_int() - 1];
}

// Returns nothing if `kind` is not a kind of plain constant.
std::optional<IValue> ReadConstant(std::string_view kind, const Value& json) {
  using at::MemoryFormat;
  if (kind == "as_none") return IValue();
  if (kind == "as_int") return json.as_int();
  if (kind == "as_float") return Real(json);
  if (kind == "as_bool") return json.as_bool();
  if (kind == "as_string") return json.as_string();
  if (kind == "as_scalar_type") return Dtype(json);
  if (kind == "as_complex") return c10::complex(Real(At(json, "real")), Real(At(json, "imag")));
  if (kind == "as_layout") {
    return Member({at::kSparse, at::kSparseCsr, at::kSparseCsc, at::kSparseBsr, at::kSparseBsc,
                   at::kMkldnn, at::kStrided},
                  json);
  }
  if (kind == "as_memory_format") {
    return Member({MemoryFormat::Contiguous, MemoryFormat::ChannelsLast,
                   MemoryFormat::ChannelsLast3d, MemoryFormat::Preserve},
                  json);
  }
  return std::nullopt;
}

// The kind of a list's items, or empty.
std::string_view ItemKind(std::string_view kind) {
  if (kind == "as_int_lists") return "as_ints";
  if (kind == "as_float_lists") return "as_floats";
  if (kind == "as_nested_tensors") return "as_tensors";
  return absl::ConsumeSuffix(&kind, "s") ? kind : "";
}

bool IsUnion(std::string_view kind) {
  return kind.starts_with("as_sym_") || kind == "as_optional_tensor";
}

// Returns the path of the innermost module that ran `node`. The module stack is "id,path,class" for
// each module, joined by ";". A second call of a module has "@1" after its name.
std::string ModuleOf(const Value& node) {
  const Value* stack = node.FindPath({"metadata", "nn_module_stack"});
  if (stack == nullptr) return "";
  const std::string_view text = stack->as_string();
  const std::vector<std::string_view> fields =
      absl::StrSplit(text.substr(text.rfind(';') + 1), ',');
  if (fields.size() < 3 || fields[1].starts_with("_empty_nn_module_stack")) return "";
  std::vector<std::string_view> parts = absl::StrSplit(fields[1].substr(0, kLongestName), '.');
  for (std::string_view& part : parts) part = part.substr(0, part.find('@'));
  return absl::StrJoin(parts, ".");
}

// Whether the node seems to come from the `forward` of an `autograd.Function`. Its traceback has
// only the frames called "forward", and so one more than it has modules, unless one called
// another's.
bool RanInAFunction(const Value& node) {
  const Value* traceback = node.FindPath({"metadata", "stack_trace"});
  const Value* modules = node.FindPath({"metadata", "nn_module_stack"});
  if (traceback == nullptr || modules == nullptr) return false;
  const std::string& text = traceback->as_string();
  const std::vector<std::string_view> gaps = absl::StrSplit(text, ", in forward\n");
  if (gaps.size() < 2) return false;
  // PyTorch's own frames are of a loss module that was made on the spot, or of generated code.
  const std::string_view innermost = gaps[gaps.size() - 2];
  if (absl::StrContains(innermost, "/torch/") || absl::StrContains(innermost, "File \"<"))
    return false;
  return std::ssize(gaps) - 1 > std::ranges::count(modules->as_string(), ';') + 1 &&
         !absl::StrContains(text, ".forward(");
}

}  // namespace

const Value& At(const Value& object, const char* key) {
  const Value* value = object.Find(key);
  TORCH_CHECK(value != nullptr, "'", key, "' is missing");
  return *value;
}

const Value::Entry& Choice(const Value& object) {
  TORCH_CHECK(object.entries().size() == 1, "expected an object of one entry, not ",
              object.ToString(80));
  return object.entries()[0];
}

const std::string& Name(const Value& text) {
  TORCH_CHECK(!text.as_string().empty() && text.as_string().size() <= kLongestName,
              "a name must have from 1 to ", kLongestName, " bytes");
  return text.as_string();
}

// One graph, with its own names.
class GraphReader::Scope {
 public:
  Scope(GraphReader& reader, const Value& json) : reader_(reader), json_(json) {}

  Graph Read(const std::map<std::string, std::string>& same_as) {
    for (const Value& input : At(json_, "inputs").items()) {
      const auto& [kind, value] = Choice(input);
      const auto twin =
          kind == Value("as_tensor") ? same_as.find(Name(At(value, "name"))) : same_as.end();
      if (twin != same_as.end()) {
        const int slot = Use(twin->second).slot;
        graph_.inputs.push_back(slots_[twin->first] = slot);
      } else {
        const int slot = Define(kind.as_string(), value);
        graph_.inputs.push_back(slot >= 0 ? slot : graph_.AddSlot("constant"));
      }
    }
    reader_.nodes_ += std::ssize(At(json_, "nodes").items());
    TORCH_CHECK(reader_.nodes_ <= kMostNodes, "it has more than the limit of ", kMostNodes,
                " nodes");
    for (const Value& node : At(json_, "nodes").items()) ReadNode(node);
    for (const Value& output : At(json_, "outputs").items()) {
      graph_.outputs.push_back(
          ReadArgument(Choice(output).first.as_string(), Choice(output).second));
    }
    AddEvaluationMode(graph_, reader_.modes_);
    return std::move(graph_);
  }

 private:
  Argument Use(const std::string& name) const {
    const auto found = slots_.find(name);
    TORCH_CHECK(found != slots_.end(), "'", name, "' is used before it is defined");
    return Argument::Slot(found->second);
  }

  // Returns the new slot, or -1 if `json` names nothing.
  int Define(std::string_view kind, const Value& json) {
    if (IsUnion(kind)) return Define(Choice(json).first.as_string(), Choice(json).second);
    if (kind != "as_tensor" && kind != "as_name") return -1;
    SlotInfo info = {.name = Name(kind == "as_name" ? json : At(json, "name")),
                     .is_tensor = kind == "as_tensor"};
    if (const Value* meta = json_.FindPath({"tensor_values", info.name})) {
      info.dtype = Dtype(At(*meta, "dtype"));
      info.shape.emplace();
      for (const Value& size : At(*meta, "sizes").items()) {
        const Value* expression = size.FindPath({"as_expr", "expr_str"});
        info.shape->push_back(expression != nullptr ? -1 : At(size, "as_int").as_int());
        if (expression != nullptr) info.dynamic_sizes += expression->as_string();
      }
    }
    const int slot = static_cast<int>(graph_.slots.size());
    TORCH_CHECK(slots_.emplace(info.name, slot).second, "'", info.name, "' is defined twice");
    graph_.slots.push_back(std::move(info));
    return slot;
  }

  Argument ReadArgument(std::string_view kind, const Value& json) {
    if (std::optional<IValue> constant = ReadConstant(kind, json))
      return Argument::Constant(*constant);
    if (kind == "as_tensor") return Use(Name(At(json, "name")));
    if (kind == "as_name") return Use(Name(json));
    if (kind == "as_device") return {.kind = Argument::Kind::kDevice};
    if (const std::string_view item_kind = ItemKind(kind); !item_kind.empty()) {
      Argument list = {.kind = Argument::Kind::kList};
      for (const Value& item : json.items()) list.items.push_back(ReadArgument(item_kind, item));
      return list;
    }
    if (IsUnion(kind)) return ReadArgument(Choice(json).first.as_string(), Choice(json).second);
    unreadable_ = kind;
    return {};
  }

  std::shared_ptr<const Graph> ReadSubgraph(const Value& json) {
    Graph graph = reader_.Read(At(json, "graph"));
    if (reader_.refused_.empty()) UseKernels(graph);
    Seal(graph);
    return std::make_shared<const Graph>(std::move(graph));
  }

  absl::StatusOr<Node> Resolve(std::string_view target, const Value& inputs) {
    NamedArguments named;
    std::vector<std::shared_ptr<const Graph>> graphs;
    unreadable_.clear();
    for (const Value& input : inputs.items()) {
      const auto& [kind, value] = Choice(At(input, "arg"));
      if (kind == Value("as_graph")) {
        graphs.push_back(ReadSubgraph(value));
      } else {
        named.emplace_back(At(input, "name").as_string(), ReadArgument(kind.as_string(), value));
      }
    }
    if (!unreadable_.empty()) {
      return absl::UnimplementedError(absl::StrCat("it has an argument ", unreadable_));
    }
    const bool is_operator = absl::ConsumePrefix(&target, "torch.ops.");
    if (is_operator && !absl::ConsumePrefix(&target, "higher_order.")) {
      const std::vector<std::string> parts = absl::StrSplit(target, '.');
      TORCH_CHECK(parts.size() == 3, "'", target, "' is not an operator's name");
      return CallOperator(absl::StrCat(parts[0], "::", parts[1]),
                          parts[2] == "default" ? "" : parts[2], std::move(named));
    }
    std::vector<Argument> arguments;
    for (auto& [name, argument] : named) arguments.push_back(std::move(argument));
    std::optional<Node> node =
        is_operator ? CallHigherOrder(target, std::move(arguments), std::move(graphs))
                    : CallArithmetic(target, std::move(arguments));
    if (node) return *std::move(node);
    return absl::UnimplementedError(is_operator ? "Baton lacks it" : "it is Python code");
  }

  void ReadNode(const Value& json) {
    const std::string& target = Name(At(json, "target"));
    // Skip this operator: it asserts the device and the type, which the rank and autocast may
    // change.
    if (target == "torch.ops.aten._assert_tensor_metadata.default") return;
    absl::StatusOr<Node> node = Resolve(target, At(json, "inputs"));
    std::vector<Result> results;
    for (const Value& output : At(json, "outputs").items()) {
      const auto& [kind, value] = Choice(output);
      Result& result = results.emplace_back();
      result.is_list = kind == Value("as_tensors");
      if (!result.is_list) result.slots = {Define(kind.as_string(), value)};
      for (const Value& item : value.items()) {
        if (result.is_list) result.slots.push_back(Define("as_tensor", item));
      }
    }
    if (!node.ok()) {
      reader_
          .refused_[absl::StrCat(absl::StripPrefix(target, "torch.ops."), " (",
                                 node.status().message(), ")")]
          .insert(ModuleOf(json));
      return;
    }
    // An assertion has one output, of None.
    if (node->schema != nullptr && node->schema->returns().empty()) results.clear();
    node->results = std::move(results);
    node->module = ModuleOf(json);
    if (RanInAFunction(json)) {
      reader_.modes_.own_backward.insert(node->module.empty() ? "the top module" : node->module);
    }
    graph_.nodes.push_back(*std::move(node));
  }

  GraphReader& reader_;
  const Value& json_;
  Graph graph_;
  absl::flat_hash_map<std::string, int> slots_;
  std::string unreadable_;  // A kind of argument that the current node has, and Baton lacks.
};

Graph GraphReader::Read(const Value& json, const std::map<std::string, std::string>& same_as) {
  TORCH_CHECK(depth_++ <= kMostNesting, "its subgraphs nest deeper than the limit of ",
              kMostNesting);
  Graph graph = Scope(*this, json).Read(same_as);
  --depth_;
  return graph;
}

}  // namespace baton::exported::internal
