// The plan comes from a trace of one forward pass. A chain of modules can be split if the tensors
// between them have no other use, for then no code of the model's own can see that they are
// narrower. Likewise nothing else may use the chain's modules or their parameters. What fails these
// tests stays whole, which is always right: it computes the same on every peer.
#include "baton/nn/internal/tensor_parallel.h"

#include <algorithm>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/module/stack.h"
#include "baton/nn/attention.h"
#include "baton/nn/embedding.h"
#include "baton/nn/head.h"
#include "baton/nn/internal/cut.h"
#include "baton/nn/internal/initialization.h"
#include "baton/nn/internal/trace.h"
#include "baton/nn/linear.h"

namespace baton::nn::internal {

using ::torch::nn::Module;

// Makes the plan from a finished trace. The `nn` modules declare this class a friend.
class Planner {
 public:
  Planner(const module::Stack& stack, Trace& trace) : stack_(stack), trace_(trace) {
    for (int layer = 0; layer < stack.layers().size(); ++layer) Register(layer);
    for (const Trace::Call& call : trace.calls()) {
      for (const Module* module : call.modules) ++calls_[module];
    }
    for (const auto& tie : stack.layers().ties()) KeepWholeUnlessTables(tie);
  }

  TensorPlan Plan() && {
    plan_.split.most = std::numeric_limits<int>::max();
    for (const Trace::Call& call : trace_.calls()) {
      if (call.modules.front()->as<Linear>() != nullptr) SplitChainFrom(call);
    }
    for (const auto& [name, table] : tables_) SplitTable(name, table);
    if (cuts_.empty()) {
      plan_.split.most = 1;
      plan_.split.limit = "the model has no nn modules that can be split";
    }
    plan_.split.split = [cuts = std::make_shared<const decltype(cuts_)>(std::move(cuts_))](
                            const std::string& layer, Module& module,
                            const module::internal::TensorPeers& peers) {
      const auto own = cuts->find(layer);
      return ApplyCuts(own == cuts->end() ? Cuts() : own->second, module, peers);
    };
    return std::move(plan_);
  }

 private:
  struct Place {
    std::string layer, name;
  };

  // An `Embedding` or a `Head`.
  struct Table {
    const Module* module;
    at::Tensor weight;
  };

  void Register(int layer) {
    const std::string& layer_name = stack_.layers().name(layer);
    const std::shared_ptr<Module> root = stack_.module(layer);
    std::unordered_map<const void*, Table> tables;
    for (const auto& item : root->named_modules()) {
      const Module* module = item->get();
      places_.emplace(module, Place{layer_name, item.key()});
      at::Tensor weight;
      if (const auto* embedding = module->as<Embedding>()) weight = embedding->weight_;
      if (const auto* head = module->as<Head>()) weight = head->weight_;
      if (weight.defined()) tables[weight.unsafeGetTensorImpl()] = {module, weight};
    }
    for (const auto& item : root->named_parameters()) {
      const std::string name =
          layer_name.empty() ? item.key() : absl::StrCat(layer_name, ".", item.key());
      parameters_[name] = *item;
      const auto table = tables.find(item->unsafeGetTensorImpl());
      if (table != tables.end()) tables_[name] = table->second;
    }
  }

  // Embeddings and heads of one size are cut alike, so only they can be both tied and split. Any
  // other tie keeps its parameters whole.
  void KeepWholeUnlessTables(const std::vector<std::string>& tie) {
    const auto is_free_table = [&](const std::string& name) {
      return tables_.contains(name) && !trace_.IsUsedElsewhere(parameters_.at(name));
    };
    if (std::ranges::all_of(tie, is_free_table)) return;
    for (const std::string& name : tie) trace_.MarkUsedElsewhere(parameters_.at(name));
  }

  void SplitTable(const std::string& name, const Table& table) {
    if (trace_.IsUsedElsewhere(table.weight)) return;
    const int64_t rows = table.weight.size(0);
    Add(table.module, {rows, {rows}});
    Limit(rows, "tokens in its vocabulary");
    if (stack_.parameters().contains(name)) plan_.split_weights += table.weight.numel();
  }

  // Whether the call's modules are in `layer`, have no other use, and are in no chain yet.
  bool IsFree(const Trace::Call& call, const std::string& layer) const {
    const auto is_used = [&](const at::Tensor& tensor) { return trace_.IsUsedElsewhere(tensor); };
    return std::ranges::all_of(call.modules, [&](const Module* module) {
      const auto place = places_.find(module);
      return place != places_.end() && place->second.layer == layer && calls_.at(module) == 1 &&
             !taken_.contains(module) && std::ranges::none_of(module->parameters(), is_used);
    });
  }

  // Deals `sections` out to the linear layers of `call`. Fails if one would end inside a section.
  static std::optional<std::vector<Cut>> CutColumns(const Trace::Call& call, int64_t units,
                                                    const std::vector<int64_t>& sections) {
    std::vector<Cut> cuts;
    auto next = sections.begin();
    for (const Module* module : call.modules) {
      Cut& cut = cuts.emplace_back(Cut{.units = units});
      int64_t left = module->as<Linear>()->weight_.size(0);
      for (; left > 0 && next != sections.end(); left -= *next++) cut.sections.push_back(*next);
      if (left != 0) return std::nullopt;
    }
    return cuts;
  }

  void SplitChainFrom(const Trace::Call& first) {
    const auto place = places_.find(first.modules.front());
    if (place == places_.end()) return;
    const std::string& layer = place->second.layer;
    const Trace::Call* last = trace_.OnlyReader(first);
    if (last == nullptr || !IsFree(first, layer) || !IsFree(*last, layer)) return;
    const auto* attention = last->modules.front()->as<Attention>();
    if (attention != nullptr) last = trace_.OnlyReader(*last);
    if (last == nullptr || last->modules.size() > 1 || !IsFree(*last, layer)) return;
    const auto* row = last->modules.front()->as<Linear>();
    if (row == nullptr) return;

    const int64_t hidden = row->weight_.size(1);
    int64_t units = hidden;
    // SwiGLU takes two sections, and halves them.
    std::vector<int64_t> sections(last->input.size(-1) / hidden, hidden);
    if (attention != nullptr) {
      if (sections.size() > 1) return;
      units = attention->options_.kv_heads;
      const int64_t keys = hidden / attention->options_.heads * units;
      sections = {hidden, keys, keys};
    }
    const std::optional<std::vector<Cut>> columns = CutColumns(first, units, sections);
    if (!columns) return;

    for (size_t i = 0; i < columns->size(); ++i) {
      Add(first.modules[i], (*columns)[i]);
      plan_.split_weights += first.modules[i]->as<Linear>()->weight_.numel();
    }
    Add(row, {units, {hidden}, /*splits_input=*/true});
    plan_.split_weights += row->weight_.numel();
    if (attention == nullptr) return Limit(units, "hidden features in a layer");
    Add(attention, {.units = units});
    Limit(units, "key/value heads");
    plan_.attention_dropout |= attention->options_.dropout > 0;
  }

  void Add(const Module* module, Cut cut) {
    const Place& place = places_.at(module);
    cuts_[place.layer][place.name] = std::move(cut);
    taken_.insert(module);
  }

  void Limit(int64_t units, const char* what) {
    if (units >= plan_.split.most) return;
    plan_.split.most = static_cast<int>(units);
    plan_.split.limit = absl::StrCat("the model has ", units, " ", what);
  }

  const module::Stack& stack_;
  Trace& trace_;
  std::unordered_map<const Module*, Place> places_;
  std::unordered_map<const Module*, int> calls_;
  // Both are keyed by a parameter's full name.
  std::map<std::string, at::Tensor> parameters_;
  std::map<std::string, Table> tables_;
  std::set<const Module*> taken_;
  std::map<std::string, Cuts> cuts_;  // By layer.
  TensorPlan plan_;
};

absl::StatusOr<TensorPlan> PlanTensorSplit(const module::Layers& layers, module::Values example) {
  const InitializationScope scope(Initialization::kShapesOnly);
  ABSL_ASSIGN_OR_RETURN(const auto stack, module::Stack::Create(layers));
  return base::Catching([&]() -> absl::StatusOr<TensorPlan> {
    Trace trace;
    for (int layer = 0; layer < layers.size(); ++layer) {
      example = stack.ForwardLayer(layer, std::move(example));
      // What leaves a layer must be whole.
      for (const at::Tensor& value : example.positional) trace.MarkUsedElsewhere(value);
      for (const auto& [name, value] : example.named) trace.MarkUsedElsewhere(value);
    }
    return Planner(stack, trace).Plan();
  });
}

}  // namespace baton::nn::internal
