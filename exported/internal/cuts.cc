#include "baton/exported/internal/cuts.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace baton::exported::internal {
namespace {

using Paths = std::set<std::string, std::less<>>;

// Returns the path of the module that holds a module or tensor. The top module's path is empty.
std::string_view Parent(std::string_view path) {
  const size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// Returns the paths from the top module down to `path` itself.
std::vector<std::string_view> Ancestry(std::string_view path) {
  std::vector<std::string_view> paths = {path};
  while (!paths.back().empty()) paths.push_back(Parent(paths.back()));
  std::ranges::reverse(paths);
  return paths;
}

bool IsNumbered(std::string_view path) {
  const std::string_view last = path.substr(path.rfind('.') + 1);
  return !last.empty() && std::ranges::all_of(last, absl::ascii_isdigit);
}

std::string_view CommonAncestor(std::string_view a, std::string_view b) {
  while (a != b) (a.size() > b.size() ? a : b) = Parent(a.size() > b.size() ? a : b);
  return a;
}

class Units {
 public:
  explicit Units(const Model& model) {
    std::map<std::string_view, double> bytes;
    for (const State& state : model.state) {
      for (const std::string_view path : Ancestry(Parent(state.names[0]))) {
        bytes[path] += static_cast<double>(state.tensor.nbytes());
      }
    }
    // A block with most of the weights, such as the backbone in a Sequential of two, is cut
    // further.
    const auto open_to_block = [&](std::string_view module) {
      const std::vector<std::string_view> paths = Ancestry(module);
      for (size_t i = 1; i < paths.size(); ++i) {
        if (!IsNumbered(paths[i])) continue;
        opened_.insert(paths.begin(), paths.begin() + static_cast<ptrdiff_t>(i));
        if (2 * bytes[paths[i]] <= bytes[""]) break;
      }
    };
    for (const State& state : model.state) open_to_block(Parent(state.names[0]));
  }

  std::string_view Of(std::string_view module) const {
    for (const std::string_view path : Ancestry(module)) {
      if (merged_.contains(path) || !opened_.contains(path)) return path;
    }
    return module;
  }

  bool IsBlock(std::string_view unit) const {
    return merged_.contains(unit) || (IsNumbered(unit) && !opened_.contains(unit));
  }

  void Merge(std::string_view module) { merged_.emplace(module); }

 private:
  Paths opened_ = {""};  // The modules that hold several units.
  Paths merged_;
};

class Cutter {
 public:
  Cutter(const Model& model, bool whole)
      : model_(model), graph_(model.graph), units_(model), states_(graph_.slots.size(), -1) {
    for (int i = 0; i < std::ssize(model.state); ++i) states_[model.state[i].slot] = i;
    if (whole) units_.Merge("");
  }

  Cuts Cut() {
    do {
      Split();
    } while (MergeAroundChangingBuffers());
    Cuts cuts;
    std::map<std::string_view, int> rounds;
    for (const Run& run : runs_) {
      const int round = ++rounds[run.unit];
      cuts.segments.push_back(
          {round == 1 ? std::string(run.unit) : absl::StrCat(run.unit, "@", round), run.begin,
           run.end});
    }
    for (const auto& [state, users] : users_) Place(state, users, cuts);
    Connect(cuts.segments);
    return cuts;
  }

 private:
  struct Run {
    std::string_view unit;
    int begin;
    int end;
  };

  std::string_view Home(int state) const { return units_.Of(Parent(model_.state[state].names[0])); }
  bool IsRegistered(int state) const { return model_.state[state].kind != State::Kind::kConstant; }

  std::optional<std::string_view> UnitOf(const Node& node, std::set<int>& seen) const {
    std::optional<std::string_view> unit;
    bool reuses = false;
    ForEachRead(node.arguments, [&](int slot) {
      const int state = states_[slot];
      if (state < 0 || !IsRegistered(state)) return;
      if (!seen.insert(state).second) {
        reuses |= model_.state[state].kind == State::Kind::kParameter;
      } else if (!unit) {
        unit = Home(state);
      }
    });
    const std::string_view own = units_.Of(node.module);
    return units_.IsBlock(own) || (!unit && reuses) ? own : unit;
  }

  // Visits the slots that a run's nodes read, and for the last run the graph's outputs too.
  void ForEachReadOf(size_t run, absl::FunctionRef<void(int slot)> visit) const {
    for (int i = runs_[run].begin; i < runs_[run].end; ++i)
      ForEachRead(graph_.nodes[i].arguments, visit);
    if (run + 1 == runs_.size()) ForEachRead(graph_.outputs, visit);
  }

  void Split() {
    runs_.clear();
    std::set<int> seen;
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      const std::optional<std::string_view> unit = UnitOf(graph_.nodes[i], seen);
      if (unit && (runs_.empty() || runs_.back().unit != *unit)) {
        runs_.push_back({*unit, runs_.empty() ? 0 : i, i});
      }
      if (!runs_.empty()) runs_.back().end = i + 1;
    }
    if (runs_.empty()) runs_.push_back({"", 0, static_cast<int>(graph_.nodes.size())});

    // A unit whose tensors only blocks use gets a layer with no nodes, to hold them.
    std::set<std::string_view> present;
    for (const Run& run : runs_) present.insert(run.unit);
    std::vector<Run> all;
    for (size_t run = 0; run < runs_.size(); ++run) {
      ForEachReadOf(run, [&](int slot) {
        const int state = states_[slot];
        if (state >= 0 && IsRegistered(state) && present.insert(Home(state)).second) {
          all.push_back({Home(state), runs_[run].begin, runs_[run].begin});
        }
      });
      all.push_back(runs_[run]);
    }
    runs_ = std::move(all);

    users_.clear();
    first_runs_.clear();
    for (int run = 0; run < std::ssize(runs_); ++run) {
      first_runs_.emplace(runs_[run].unit, run);
      ForEachReadOf(run, [&](int slot) {
        if (states_[slot] >= 0) users_[states_[slot]].insert(run);
      });
    }
  }

  // Merges the units that share a changing buffer. Returns whether it merged any.
  bool MergeAroundChangingBuffers() {
    // A view of a buffer may be what changes it.
    const Aliases aliases(graph_);
    std::map<int, std::pair<int, int>> spans;
    for (int run = 0; run < std::ssize(runs_); ++run) {
      ForEachReadOf(run, [&](int slot) {
        spans.try_emplace(aliases.GroupOf(slot), run, run).first->second.second = run;
      });
    }
    std::vector<std::string_view> merges;
    for (const auto& [state, users] : users_) {
      if (!model_.state[state].written) continue;
      const int owner = first_runs_.at(Home(state));
      const auto [first, last] = spans.at(aliases.GroupOf(model_.state[state].slot));
      if (first == owner && last == owner) continue;
      std::string_view module = Home(state);
      for (int run = std::min(first, owner); run <= std::max(last, owner); ++run) {
        module = CommonAncestor(module, runs_[run].unit);
      }
      merges.push_back(module);
    }
    for (const std::string_view module : merges) units_.Merge(module);
    return !merges.empty();
  }

  void Place(int index, const std::set<int>& users, Cuts& cuts) const {
    const State& state = model_.state[index];
    const auto within = [](const std::string& name, const Segment& segment) {
      return name.substr(segment.name.empty() ? 0 : segment.name.size() + 1);
    };
    const int owner = IsRegistered(index) ? first_runs_.at(Home(index)) : -1;
    if (owner >= 0)
      cuts.segments[owner].held.push_back({index, within(state.names[0], cuts.segments[owner])});
    for (const int user : users) {
      if (user == owner) continue;
      Segment& segment = cuts.segments[user];
      if (state.kind != State::Kind::kParameter) {
        segment.held.push_back({index, ""});
        continue;
      }
      const auto own = std::ranges::find(state.names, segment.name, [&](const std::string& name) {
        return units_.Of(Parent(name));
      });
      const std::string name =
          own != state.names.end() ? within(*own, segment) : absl::StrCat("tied@", index);
      segment.held.push_back({index, name, /*tied=*/true});
      cuts.ties.emplace_back(state.names[0],
                             segment.name.empty() ? name : absl::StrCat(segment.name, ".", name));
    }
  }

  void Connect(std::vector<Segment>& segments) const {
    std::vector<int> writers(graph_.slots.size(), -1);
    std::vector<bool> passed(graph_.slots.size());
    for (int run = 0; run < std::ssize(runs_); ++run) {
      for (int i = runs_[run].begin; i < runs_[run].end; ++i) {
        ForEachWrite(graph_.nodes[i], [&](int slot) { writers[slot] = run; });
      }
      std::set<int> reads;
      ForEachReadOf(run, [&](int slot) {
        if (states_[slot] < 0 && writers[slot] != run) reads.insert(slot);
      });
      segments[run].reads.assign(reads.begin(), reads.end());
      for (const int slot : reads) {
        if (writers[slot] >= 0 && !passed[slot]) segments[writers[slot]].writes.push_back(slot);
        passed[slot] = true;
      }
    }
  }

  const Model& model_;
  const Graph& graph_;
  Units units_;
  std::vector<int> states_;  // For each slot, its index in the model's state, or -1.
  std::vector<Run> runs_;
  std::map<std::string_view, int> first_runs_;  // The first run of each unit.
  std::map<int, std::set<int>> users_;          // The runs that read each state tensor.
};

}  // namespace

Cuts Cut(const Model& model, bool whole) { return Cutter(model, whole).Cut(); }

}  // namespace baton::exported::internal
