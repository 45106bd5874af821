// A program's graph, with every name resolved: nodes in order, which read and write numbered slots.
#ifndef BATON_EXPORTED_INTERNAL_GRAPH_H_
#define BATON_EXPORTED_INTERNAL_GRAPH_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

namespace baton::exported::internal {

using Stack = std::vector<c10::IValue>;

// What a node may need to know of the pass that it runs in.
struct Pass {
  c10::Device device = c10::kCPU;
  bool training = true;
  bool gradients = true;  // Whether gradient mode was on when the pass began.
  // The buffers that training changes, and evaluation must not.
  std::span<const at::Tensor> statistics;
};

struct Argument {
  enum class Kind : uint8_t { kConstant, kSlot, kList, kDevice };

  static Argument Constant(c10::IValue value) { return {.constant = std::move(value)}; }
  static Argument Slot(int slot) { return {.kind = Kind::kSlot, .slot = slot}; }

  bool is_constant() const { return kind == Kind::kConstant; }
  bool is_none() const { return is_constant() && constant.isNone(); }

  Kind kind = Kind::kConstant;
  c10::IValue constant = {};
  int slot = -1;
  std::vector<Argument> items = {};
  // The value that replaces this argument in evaluation mode.
  std::optional<c10::IValue> in_evaluation = {};
};

// Where one of a node's results goes. A slot of -1 discards it.
struct Result {
  std::vector<int> slots;
  bool is_list = false;
};

struct Node {
  // Finds an argument by its name in the schema. Returns null if there is no such argument.
  const Argument* Find(std::string_view argument) const;
  Argument* Find(std::string_view argument);

  // The slot of its first result, or -1.
  int result() const { return results.empty() || results[0].is_list ? -1 : results[0].slots[0]; }

  std::string name;    // "aten::add_", without the overload.
  std::string module;  // The path of the innermost Python module that ran it.
  // Null unless the node is an ATen operator. If it is one, `arguments` are in the schema's order.
  const c10::FunctionSchema* schema = nullptr;
  std::vector<Argument> arguments;
  std::vector<Result> results;
  // Runs the node, replacing the arguments on the stack with the results.
  std::function<void(Stack&, const Pass&)> run;
  // Indices of the arguments that it may change, and of those that its results may be views of.
  std::vector<int> written;
  std::vector<int> viewed;
  bool in_place = false;      // Whether its results are the `written` arguments.
  std::vector<int> released;  // The slots that nothing reads after it. `Seal` sets this.
};

struct SlotInfo {
  // Whether a size depends on the data, as in the result of indexing with a mask. The symbols of
  // such sizes are named u0, u1 and so on.
  bool sized_by_data() const { return dynamic_sizes.find("Symbol('u") != std::string::npos; }
  bool has_one_element() const {
    return shape && std::ranges::count(*shape, 1) == std::ssize(*shape);
  }

  std::string name;
  bool is_tensor = true;  // If false, the slot holds a size, or a number computed from one.
  // A tensor's type and shape, as it was exported. -1 is a dynamic size.
  at::ScalarType dtype = at::kFloat;
  std::optional<std::vector<int64_t>> shape = {};
  std::string dynamic_sizes = {};  // The dynamic sizes' expressions, concatenated.
};

struct Graph {
  // Adds a slot for a tensor, and returns its index.
  int AddSlot(std::string_view purpose);

  std::vector<SlotInfo> slots;
  std::vector<int> inputs;
  std::vector<Node> nodes;
  std::vector<Argument> outputs;
};

void ForEachRead(const std::vector<Argument>& arguments, absl::FunctionRef<void(int slot)> visit);
void ForEachWrite(const Node& node, absl::FunctionRef<void(int slot)> visit);

// For each slot, the index of the node that writes it, or -1.
std::vector<int> FindProducers(const Graph& graph);

// Which slots may share memory, and whether the graph may change it.
class Aliases {
 public:
  explicit Aliases(const Graph& graph);

  // Returns a number that is the same for all slots that may share memory.
  int GroupOf(int slot) const { return groups_[slot]; }
  bool IsWritten(int slot) const { return written_[groups_[slot]]; }

 private:
  std::vector<int> groups_;
  std::vector<bool> written_;
};

// Removes the nodes that the outputs do not need. With `keep_effects`, assertions and changes to
// the graph's inputs stay.
void Prune(Graph& graph, bool keep_effects);

// Works out when each value can be freed. Call it after the last change.
void Seal(Graph& graph);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_GRAPH_H_
