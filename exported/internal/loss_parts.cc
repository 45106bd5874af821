#include "baton/exported/internal/loss_parts.h"

#include <ATen/core/Reduction.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "baton/exported/internal/modes.h"

namespace baton::exported::internal {
namespace {

using Kind = LossPart::Kind;

bool IsAnyOf(const Node& node, std::initializer_list<std::string_view> names) {
  return node.schema != nullptr && std::ranges::count(names, node.name) > 0;
}

bool Reduces(const Node& node, int64_t how) {
  const Argument* reduction = node.Find("reduction");
  return reduction != nullptr && reduction->is_constant() && reduction->constant.isInt() &&
         reduction->constant.toInt() == how;
}

// What a value is computed from, as bits. A value varies if it depends on a parameter, a buffer
// that changes, or a random number.
constexpr int kBatch = 1;
constexpr int kVarying = 2;

class Search {
 public:
  explicit Search(const Model& model)
      : model_(model),
        graph_(model.graph),
        aliases_(graph_),
        producers_(FindProducers(graph_)),
        sources_(graph_.slots.size()),
        written_sources_(graph_.slots.size()) {
    FindSources();
  }

  LossParts Run() && {
    Reach(graph_.outputs[0]);
    while (!pending_.empty()) {
      const int index = pending_.back();
      pending_.pop_back();
      const bool understood = Follow(index);
      found_.linear &= understood || (SourcesOf(graph_.nodes[index].arguments) & kVarying) == 0;
    }
    return std::move(found_);
  }

 private:
  void FindSources() {
    for (const Input& input : model_.inputs) sources_[input.slot] = kBatch;
    for (const State& state : model_.state) {
      if (state.kind == State::Kind::kParameter || state.written) sources_[state.slot] = kVarying;
    }
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      const Node& node = graph_.nodes[i];
      int sources = SourcesOf(node.arguments);
      // A subgraph may hide a random operator.
      ForEachWrite(node, [&](int slot) {
        if (node.schema == nullptr ? graph_.slots[slot].is_tensor : IsRandom(node))
          sources |= kVarying;
      });
      ForEachWrite(node, [&](int slot) { sources_[slot] = sources; });
      for (const int index : node.written) {
        ForEachRead({node.arguments[index]}, [&](int slot) {
          written_sources_[aliases_.GroupOf(slot)] |= sources;
          writers_[aliases_.GroupOf(slot)].push_back(i);
        });
      }
    }
  }

  int SourcesOf(const std::vector<Argument>& arguments) const {
    int sources = 0;
    ForEachRead(arguments, [&](int slot) {
      sources |= sources_[slot] | written_sources_[aliases_.GroupOf(slot)];
    });
    return sources;
  }

  // Whether the size of any of these tensors follows the batch's.
  bool HaveSamples(const std::vector<Argument>& arguments) const {
    bool found = false;
    ForEachRead(arguments, [&](int slot) {
      const SlotInfo& info = graph_.slots[slot];
      const auto is_batch_size = [&](const Input& input) {
        return !input.sizes.empty() && !input.sizes[0].symbol.empty() &&
               absl::StrContains(info.dynamic_sizes, input.sizes[0].symbol);
      };
      found |= info.is_tensor && (!info.shape || info.sized_by_data() ||
                                  std::ranges::any_of(model_.inputs, is_batch_size));
    });
    return found;
  }

  bool IsScalar(int slot) const {
    const SlotInfo& info = graph_.slots[slot];
    return !info.is_tensor || info.has_one_element();
  }

  // Queues the nodes that compute the argument, and those that change it in place.
  void Reach(const Argument& argument) {
    const auto queue = [&](int node) {
      if (node >= 0 && seen_.insert(node).second) pending_.push_back(node);
    };
    ForEachRead({argument}, [&](int slot) {
      queue(producers_[slot]);
      if (const auto writers = writers_.extract(aliases_.GroupOf(slot)))
        std::ranges::for_each(writers.mapped(), queue);
    });
  }

  // `Follow`, `FollowReduction` and `FollowProduct` return whether they understood the node.
  bool Follow(int index) {
    const Node& node = graph_.nodes[index];
    if ((SourcesOf(node.arguments) & kBatch) == 0) return true;
    if (node.schema == nullptr || node.result() < 0) return false;
    if (IsAnyOf(node, {"aten::zeros", "aten::new_zeros", "aten::new_empty", "aten::zeros_like"}))
      return true;
    if (HaveSamples(node.arguments)) return FollowReduction(index);
    if (IsAnyOf(node, {"aten::mul", "aten::mul_", "aten::div", "aten::div_"}))
      return node.Find("rounding_mode") == nullptr && FollowProduct(index);
    if (IsAnyOf(node, {"aten::add", "aten::add_", "aten::sub", "aten::sub_", "aten::rsub",
                       "aten::stack", "aten::cat", "aten::copy_"})) {
      found_.several = true;
      for (const Argument& argument : node.arguments) Reach(argument);
      return true;
    }
    const bool linear =
        IsAnyOf(node, {"aten::to", "aten::_to_copy", "aten::type_as", "aten::neg", "aten::clone",
                       "aten::squeeze", "aten::unsqueeze", "aten::view", "aten::reshape",
                       "aten::flatten", "aten::contiguous", "aten::alias", "aten::detach",
                       "aten::detach_", "aten::select", "aten::slice", "aten::mean", "aten::sum"});
    if (linear) Reach(node.arguments[0]);
    return linear;
  }

  bool FollowReduction(int index) {
    const Node& node = graph_.nodes[index];
    if (node.name == "aten::sum" || Reduces(node, at::Reduction::Sum)) {
      found_.parts.push_back({Kind::kSum, index});
      return true;
    }
    if (node.name != "aten::mean" && !Reduces(node, at::Reduction::Mean)) return false;
    const int first = node.arguments[0].slot;
    const Argument* target = node.Find("target");
    if (first < 0) return false;
    if (IsAnyOf(node, {"aten::cross_entropy_loss", "aten::nll_loss", "aten::nll_loss_nd",
                       "aten::nll_loss2d"})) {
      const bool countable = (SourcesOf({*target, *node.Find("weight")}) & kVarying) == 0;
      // Probabilities, such as a teacher's, ignore no sample.
      const bool soft = target->slot >= 0 && graph_.slots[target->slot].shape &&
                        at::isFloatingType(graph_.slots[target->slot].dtype);
      if (countable || !soft) found_.parts.push_back({Kind::kLabelMean, index, 0, countable});
    } else if (graph_.slots[first].sized_by_data() && node.name != "aten::ctc_loss") {
      if (!IsScalar(node.result())) return false;
      found_.parts.push_back(
          {Kind::kSelectedMean, index, 0, (SourcesOf({node.arguments[0]}) & kVarying) == 0});
    }
    return true;
  }

  bool FollowProduct(int index) {
    const Node& node = graph_.nodes[index];
    // Only a divisor can be the factor of a quotient.
    for (int factor = 1; factor >= (node.name.starts_with("aten::div") ? 1 : 0); --factor) {
      const int sources = SourcesOf({node.arguments[factor]});
      if (sources == kBatch && IsScalar(node.arguments[factor].slot)) {
        found_.parts.push_back({Kind::kFactor, index, factor});
      } else if ((sources & kBatch) != 0) {
        continue;
      }
      Reach(node.arguments[1 - factor]);
      return true;
    }
    return false;
  }

  const Model& model_;
  const Graph& graph_;
  const Aliases aliases_;
  const std::vector<int> producers_;
  std::vector<int> sources_;  // For each slot.
  // For each group of aliases: the sources of what is written into it, and the nodes that write.
  std::vector<int> written_sources_;
  std::map<int, std::vector<int>> writers_;
  std::set<int> seen_;
  std::vector<int> pending_;
  LossParts found_;
};

}  // namespace

LossParts FindLossParts(const Model& model) { return Search(model).Run(); }

}  // namespace baton::exported::internal
