#include "baton/exported/internal/graph.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace baton::exported::internal {
namespace {

void Visit(const Argument& argument, absl::FunctionRef<void(int)> visit) {
  if (argument.kind == Argument::Kind::kSlot) visit(argument.slot);
  for (const Argument& item : argument.items) Visit(item, visit);
}

}  // namespace

const Argument* Node::Find(std::string_view argument) const {
  const auto index = schema == nullptr ? std::nullopt : schema->argumentIndexWithName(argument);
  return index ? &arguments[*index] : nullptr;
}

Argument* Node::Find(std::string_view argument) {
  return const_cast<Argument*>(std::as_const(*this).Find(argument));
}

int Graph::AddSlot(std::string_view purpose) {
  // No name of Python's has a space.
  slots.push_back({.name = absl::StrCat(purpose, " ", slots.size())});
  return static_cast<int>(slots.size()) - 1;
}

void ForEachRead(const std::vector<Argument>& arguments, absl::FunctionRef<void(int)> visit) {
  for (const Argument& argument : arguments) Visit(argument, visit);
}

void ForEachWrite(const Node& node, absl::FunctionRef<void(int)> visit) {
  for (const Result& result : node.results) {
    for (const int slot : result.slots) {
      if (slot >= 0) visit(slot);
    }
  }
}

std::vector<int> FindProducers(const Graph& graph) {
  std::vector<int> producers(graph.slots.size(), -1);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    ForEachWrite(graph.nodes[i], [&](int slot) { producers[slot] = i; });
  }
  return producers;
}

Aliases::Aliases(const Graph& graph) : groups_(graph.slots.size()), written_(graph.slots.size()) {
  std::iota(groups_.begin(), groups_.end(), 0);
  const auto root = [&](int slot) {
    while (groups_[slot] != slot) slot = groups_[slot] = groups_[groups_[slot]];
    return slot;
  };
  for (const Node& node : graph.nodes) {
    int first = -1;
    const auto join = [&](int slot) {
      if (first < 0) first = slot;
      groups_[root(slot)] = root(first);
    };
    for (const int index : node.viewed) Visit(node.arguments[index], join);
    if (first >= 0) ForEachWrite(node, join);
  }
  for (int slot = 0; slot < std::ssize(groups_); ++slot) groups_[slot] = root(slot);
  for (const Node& node : graph.nodes) {
    for (const int index : node.written) {
      Visit(node.arguments[index], [&](int slot) { written_[groups_[slot]] = true; });
    }
  }
}

void Prune(Graph& graph, bool keep_effects) {
  const Aliases aliases(graph);
  std::vector<bool> needed(graph.slots.size());
  std::vector<bool> needed_groups(graph.slots.size());
  const auto need = [&](int slot) { needed[slot] = needed_groups[aliases.GroupOf(slot)] = true; };
  ForEachRead(graph.outputs, need);
  if (keep_effects) std::ranges::for_each(graph.inputs, need);

  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    bool keep = keep_effects && node->results.empty();
    ForEachWrite(*node, [&](int slot) { keep |= needed[slot]; });
    for (const int index : node->written) {
      Visit(node->arguments[index],
            [&](int slot) { keep |= needed_groups[aliases.GroupOf(slot)]; });
    }
    if (!keep) continue;
    ForEachRead(node->arguments, need);
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

void Seal(Graph& graph) {
  std::vector<bool> read_later(graph.slots.size());
  ForEachRead(graph.outputs, [&](int slot) { read_later[slot] = true; });
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    node->released.clear();
    const auto release = [&](int slot) {
      if (!read_later[slot]) node->released.push_back(slot);
      read_later[slot] = true;
    };
    ForEachWrite(*node, release);
    ForEachRead(node->arguments, release);
  }
}

}  // namespace baton::exported::internal
