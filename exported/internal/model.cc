#include "baton/exported/internal/model.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "baton/base/errors.h"
#include "baton/exported/internal/graph_reader.h"
#include "baton/serialization/read/json.h"
#include "baton/serialization/read/pt2.h"

namespace baton::exported::internal {
namespace {

namespace reading = serialization::internal;
using serialization::LazyTensor;
using serialization::Value;

// A new major version breaks readers. A new minor one only adds what would be refused by name.
constexpr int64_t kSchema = 8;
constexpr char kHowToExport[] = "torch.export.save(torch.export.export(model, inputs), path)";

absl::Status CheckVersion(const Value& program) {
  const int64_t major = At(At(program, "schema_version"), "major").as_int();
  if (major == kSchema) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("it has schema version ", major, ", but this Baton reads version ", kSchema,
                   ". Export it again with a PyTorch from 2.10 to 2.14",
                   major > kSchema ? ", or use a later Baton" : ""));
}

absl::Status Refuse(const std::map<std::string, std::set<std::string>>& operators) {
  constexpr size_t kMostShown = 4;
  std::string message = "these operators cannot be run:";
  for (const auto& [what, modules] : operators) {
    std::vector<std::string> shown;
    for (const std::string& path : modules) {
      if (shown.size() < kMostShown) shown.push_back(path.empty() ? "the top module" : path);
    }
    absl::StrAppend(&message, "\n  ", what, ", in ", absl::StrJoin(shown, ", "));
    if (modules.size() > kMostShown)
      absl::StrAppend(&message, " and ", modules.size() - kMostShown, " more");
  }
  return absl::UnimplementedError(
      message + "\nWrite those modules with PyTorch's own tensor operators, and export again.");
}

// Reads the signature, which says what each of the graph's inputs and outputs is.
class ModelReader {
 public:
  ModelReader(const Value& program, const reading::Pt2& pt2)
      : program_(program), module_(At(program, "graph_module")), pt2_(pt2) {}

  absl::StatusOr<Model> Read() {
    const auto specs = At(At(module_, "signature"), "input_specs").items();
    std::vector<int> states;
    for (const Value& spec : specs) states.push_back(AddState(Choice(spec)));
    GraphReader reader;
    model_.graph = reader.Read(At(module_, "graph"), same_as_);
    if (!reader.refused().empty()) return Refuse(reader.refused());
    TORCH_CHECK(specs.size() == graph().inputs.size(), "its signature does not fit its inputs");
    for (size_t i = 0; i < specs.size(); ++i) {
      if (states[i] >= 0) {
        model_.state[states[i]].slot = graph().inputs[i];
      } else {
        ABSL_RETURN_IF_ERROR(AddInput(Choice(specs[i]), graph().inputs[i]));
      }
    }
    ABSL_RETURN_IF_ERROR(ReadOutputs());
    ABSL_RETURN_IF_ERROR(CheckParametersStay());
    FindChangingBuffers();
    NameTiesByFirstUse();
    model_.weights = pt2_.weights;
    model_.modes = reader.modes();
    return std::move(model_);
  }

 private:
  Graph& graph() { return model_.graph; }

  // Adds a parameter, buffer or constant. Returns its index in the model's state, or -1 for any
  // other input.
  int AddState(const Value::Entry& spec) {
    const auto& [kind, fields] = spec;
    if (kind != Value("parameter") && kind != Value("buffer") && kind != Value("tensor_constant"))
      return -1;
    const std::string& name = Name(At(fields, (kind.as_string() + "_name").c_str()));
    const Value* saved = pt2_.weights.Find(name);
    const Value* found = saved != nullptr ? saved : pt2_.constants.Find(name);
    TORCH_CHECK(found != nullptr, "it holds no tensor '", name, "'");
    const std::vector<std::string_view> parts = absl::StrSplit(name, '.');
    TORCH_CHECK(std::ranges::count(parts, "") == 0, "'", name, "' is not a tensor's name");
    const LazyTensor& tensor = found->tensor();
    const State::Kind role = kind == Value("parameter") ? State::Kind::kParameter
                             : saved != nullptr         ? State::Kind::kBuffer
                                                        : State::Kind::kConstant;
    const int next = static_cast<int>(model_.state.size());
    const int index =
        tensor.numel() == 0
            ? next
            : views_
                  .emplace(View{tensor.storage_id(), tensor.storage_offset(), tensor.dtype(), role,
                                tensor.shape().vec(), tensor.strides().vec()},
                           next)
                  .first->second;
    const std::string& placeholder = Name(At(At(fields, "arg"), "name"));
    if (index == next) {
      model_.state.push_back({role, {}, tensor});
      placeholders_.push_back(placeholder);
    } else {
      same_as_[placeholder] = placeholders_[index];
    }
    TORCH_CHECK(by_name_.emplace(name, index).second, "'", name, "' is an input twice");
    model_.state[index].names.push_back(name);
    return index;
  }

  absl::Status AddInput(const Value::Entry& spec, int slot) {
    if (spec.first == Value("constant_input")) return absl::OkStatus();
    const SlotInfo& info = graph().slots[slot];
    const Value* argument = spec.second.Find("arg");
    if (spec.first == Value("user_input") && argument != nullptr &&
        argument->Find("as_none") != nullptr) {
      return absl::OkStatus();
    }
    if (spec.first != Value("user_input") || !info.shape) {
      return absl::UnimplementedError(
          absl::StrCat("its input ", spec.second.ToString(100),
                       " is no tensor. Export a model that takes only tensors and constants"));
    }
    Input& input = model_.inputs.emplace_back(Input{info.name, slot});
    const Value& meta = At(At(At(module_, "graph"), "tensor_values"), info.name.c_str());
    for (const Value& size : At(meta, "sizes").items()) input.sizes.push_back(ReadSize(size));
    return absl::OkStatus();
  }

  Input::Size ReadSize(const Value& json) const {
    if (const Value* fixed = json.Find("as_int")) return {fixed->as_int(), fixed->as_int()};
    Input::Size size = {.symbol = At(At(json, "as_expr"), "expr_str").as_string()};
    // As in "Symbol('s72', integer=True)". The text is matched, and never evaluated.
    const std::vector<std::string> parts = absl::StrSplit(size.symbol, '\'');
    if (parts.size() != 3 || parts[0] != "Symbol(") return size;
    const Value* range = program_.FindPath({"range_constraints", parts[1]});
    if (range == nullptr) return size;
    // The exporter assumes 2 or more of every size, yet its graph serves 1 too.
    if (const Value& least = At(*range, "min_val"); least.is_int() && least.as_int() > 2)
      size.least = least.as_int();
    if (const Value& most = At(*range, "max_val"); most.is_int()) size.most = most.as_int();
    return size;
  }

  // After `run_decompositions`, a graph returns its buffers' new values in place of changing them.
  absl::Status ReadOutputs() {
    const auto specs = At(At(module_, "signature"), "output_specs").items();
    TORCH_CHECK(specs.size() == graph().outputs.size(), "its signature does not fit its outputs");
    std::vector<int> last_touched = FindProducers(graph());
    for (int i = 0; i < std::ssize(graph().nodes); ++i) {
      ForEachRead(graph().nodes[i].arguments, [&](int slot) { last_touched[slot] = i; });
    }
    const std::vector<int> producers = FindProducers(graph());
    std::multimap<int, Node> updates;  // By the node that they follow.
    const std::vector<Argument> outputs = std::exchange(graph().outputs, {});
    for (size_t i = 0; i < specs.size(); ++i) {
      const auto& [kind, fields] = Choice(specs[i]);
      if (kind == Value("user_output") || kind == Value("loss_output")) {
        graph().outputs.push_back(outputs[i]);
      } else if (kind == Value("buffer_mutation")) {
        const int buffer = model_.state[by_name_.at(Name(At(fields, "buffer_name")))].slot;
        TORCH_CHECK(outputs[i].slot >= 0, "a buffer's new value is no tensor");
        updates.emplace(std::max(last_touched[buffer], producers[outputs[i].slot]),
                        Update(buffer, outputs[i]));
      } else if (kind != Value("user_input_mutation")) {
        return absl::UnimplementedError(
            absl::StrCat("it has an output of the kind '", kind.as_string(),
                         "'. Export the forward pass alone, with ", kHowToExport));
      }
    }
    TORCH_CHECK(!graph().outputs.empty(), "it has no output");
    std::vector<Node> nodes = std::exchange(graph().nodes, {});
    for (int i = -1; i < std::ssize(nodes); ++i) {
      if (i >= 0) graph().nodes.push_back(std::move(nodes[i]));
      for (auto [it, end] = updates.equal_range(i); it != end; ++it)
        graph().nodes.push_back(it->second);
    }
    return absl::OkStatus();
  }

  static Node Update(int buffer, const Argument& value) {
    const auto copy = [](Stack& stack, const Pass&) {
      // Unseen by autograd, which may have saved the buffer but needs no more than its shape.
      stack[0].toTensor().variable_data().copy_(stack[1].toTensor().detach());
    };
    return {.name = "a buffer's update",
            .arguments = {Argument::Slot(buffer), value},
            .run = copy,
            .written = {0},
            .in_place = true};
  }

  void FindChangingBuffers() {
    const Aliases aliases(graph());
    for (State& state : model_.state) {
      state.written = state.kind != State::Kind::kParameter && aliases.IsWritten(state.slot);
      if (state.written) state.kind = State::Kind::kBuffer;
    }
  }

  // Unlike `Aliases`, this follows only the operators that never copy.
  absl::Status CheckParametersStay() {
    constexpr std::array kMayCopy = {"aten::to", "aten::contiguous", "aten::reshape",
                                     "aten::flatten"};
    std::vector<const State*> viewed(graph().slots.size());
    for (const State& state : model_.state) {
      if (state.kind == State::Kind::kParameter) viewed[state.slot] = &state;
    }
    for (const Node& node : graph().nodes) {
      const auto parameter = [&](int index) {
        return node.arguments[index].slot < 0 ? nullptr : viewed[node.arguments[index].slot];
      };
      for (const int index : node.written) {
        if (parameter(index) == nullptr) continue;
        return absl::UnimplementedError(
            absl::StrCat("its forward pass changes the parameter '", parameter(index)->names[0],
                         "', as max_norm does, which replicas and recomputation cannot follow. "
                         "Export it without that"));
      }
      if (node.schema == nullptr || node.viewed.empty() ||
          std::ranges::count(kMayCopy, node.name) > 0)
        continue;
      ForEachWrite(node, [&](int slot) { viewed[slot] = parameter(node.viewed[0]); });
    }
    return absl::OkStatus();
  }

  // The graph calls a tied parameter by any one of its names. The name in the module that uses it
  // first puts it into that module's layer.
  void NameTiesByFirstUse() {
    std::map<int, State*> unseen;
    for (State& state : model_.state) unseen[state.slot] = &state;
    for (const Node& node : graph().nodes) {
      ForEachRead(node.arguments, [&](int slot) {
        const auto entry = unseen.extract(slot);
        if (!entry) return;
        std::ranges::stable_partition(entry.mapped()->names, [&](const std::string& name) {
          return name.starts_with(node.module + ".");
        });
      });
    }
  }

  using View = std::tuple<const void*, int64_t, at::ScalarType, State::Kind, std::vector<int64_t>,
                          std::vector<int64_t>>;

  const Value& program_;
  const Value& module_;
  const reading::Pt2& pt2_;
  Model model_;
  // These give indices into the model's state.
  std::map<View, int> views_;
  std::map<std::string, int> by_name_;
  std::vector<std::string> placeholders_;  // The graph's name for each state tensor.
  std::map<std::string, std::string> same_as_;
};

}  // namespace

absl::StatusOr<Model> ReadModel(const reading::SourcePtr& file,
                                const serialization::OpenOptions& options) {
  auto not_a_program = absl::InvalidArgumentError(
      absl::StrCat(file->name(), " is not an exported program. Write one with ", kHowToExport));
  ABSL_ASSIGN_OR_RETURN(const std::string head,
                        file->ReadString(0, std::min<int64_t>(file->size(), 2)));
  if (head != "PK") return not_a_program;
  ABSL_ASSIGN_OR_RETURN(const auto archive, serialization::zip::Archive::Open(file, options));
  if (!reading::IsPt2(*archive)) return not_a_program;
  reading::Context context = {options};
  ABSL_ASSIGN_OR_RETURN(const reading::Pt2 pt2, reading::ReadPt2(*archive, context));
  ABSL_ASSIGN_OR_RETURN(const Value program,
                        reading::ReadJson(*pt2.graph, 0, pt2.graph->size(), context));
  auto model = base::Catching([&]() -> absl::StatusOr<Model> {
    ABSL_RETURN_IF_ERROR(CheckVersion(program));
    return ModelReader(program, pt2).Read();
  });
  if (absl::IsInternal(model.status())) {
    return absl::DataLossError(
        absl::StrCat(file->name(), ": its graph cannot be read: ", model.status().message()));
  }
  ABSL_RETURN_IF_ERROR(base::Within(file->name(), model.status()));
  return model;
}

}  // namespace baton::exported::internal
