#include "baton/partition/internal/graph.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"

namespace baton::partition::internal {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Checks that every action is one of this schedule's and is on its stage's rank.
absl::Status CheckBounds(const Schedule& schedule) {
  if (schedule.stages() < 1 || schedule.microbatches < 1) {
    return Invalid("a schedule needs at least one stage and one microbatch, not ",
                   schedule.stages(), " and ", schedule.microbatches);
  }
  if (int64_t{schedule.stages()} * schedule.microbatches > (1 << 24)) {
    return Invalid("a schedule of ", schedule.microbatches, " microbatches on ", schedule.stages(),
                   " stages is too long");
  }
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    const int rank = schedule.stage_ranks[stage];
    if (rank < 0 || rank >= schedule.ranks()) {
      return Invalid("stage ", stage, " is on rank ", rank, ", but there are ", schedule.ranks(),
                     " ranks");
    }
  }
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    for (const Action& action : schedule.actions[rank]) {
      if (action.pass < Pass::kForward || action.pass > Pass::kWeight)
        return Invalid("rank ", rank, " has an action with an unknown pass");
      if (action.stage < 0 || action.stage >= schedule.stages() || action.microbatch < 0 ||
          action.microbatch >= schedule.microbatches) {
        return Invalid("rank ", rank, " runs ", action, ", but there are ", schedule.stages(),
                       " stages and ", schedule.microbatches, " microbatches");
      }
      if (schedule.stage_ranks[action.stage] != rank) {
        return Invalid("rank ", rank, " runs ", action, ", but stage ", action.stage,
                       " is on rank ", schedule.stage_ranks[action.stage]);
      }
    }
  }
  return absl::OkStatus();
}

// An integer for each possible action, initially 0.
class Table {
 public:
  explicit Table(const Schedule& schedule)
      : microbatches_(schedule.microbatches), cells_(4 * microbatches_ * schedule.stages()) {}

  int& operator[](const Action& action) {
    return cells_[Slot(action.stage, action.pass) * microbatches_ + action.microbatch];
  }

 private:
  size_t microbatches_;
  std::vector<int> cells_;
};

// Checks that a stage's passes over a microbatch are all there, and in order. `places` counts each
// action's place on its rank from 1.
absl::Status CheckPasses(int rank, int stage, int microbatch, bool forward_only, Table& places) {
  const Action f{Pass::kForward, stage, microbatch};
  const Action b{Pass::kBackward, stage, microbatch};
  const Action i{Pass::kInput, stage, microbatch};
  const Action w{Pass::kWeight, stage, microbatch};
  const auto follows = [&](const Action& later, const Action& earlier) {
    if (places[later] == 0) return Invalid("rank ", rank, " is missing ", later);
    if (places[later] > places[earlier]) return absl::OkStatus();
    return Invalid("rank ", rank, " runs ", later, " before ", earlier, ", which it depends on");
  };
  if (places[f] == 0) return Invalid("rank ", rank, " is missing ", f);
  if (forward_only) return absl::OkStatus();
  if (places[i] == 0 && places[w] == 0) return follows(b, f);
  if (places[b] != 0)
    return Invalid("rank ", rank, " runs ", places[i] != 0 ? i : w, ", which repeats part of ", b);
  ABSL_RETURN_IF_ERROR(follows(i, f));
  return follows(w, i);
}

// The action of a neighbouring stage whose result `action` takes.
std::optional<Action> Source(const Action& action, int stages, Table& places) {
  if (action.pass == Pass::kForward) {
    if (action.stage == 0) return std::nullopt;
    return Action{Pass::kForward, action.stage - 1, action.microbatch};
  }
  if (action.pass == Pass::kWeight || action.stage == stages - 1) return std::nullopt;
  const Action whole{Pass::kBackward, action.stage + 1, action.microbatch};
  return places[whole] != 0 ? whole : Action{Pass::kInput, whole.stage, whole.microbatch};
}

// Returns the error for a deadlock. It follows the waits from `rank` to a cycle, and lists its
// ranks.
absl::Status Deadlock(const Schedule& schedule, const std::vector<size_t>& next, int rank,
                      Table& places) {
  const auto stuck = [&](int at) { return schedule.actions[at][next[at]]; };
  const auto wanted = [&](int at) { return *Source(stuck(at), schedule.stages(), places); };
  const auto holder = [&](int at) { return schedule.stage_ranks[wanted(at).stage]; };
  std::vector<bool> seen(schedule.ranks());
  for (; !seen[rank]; rank = holder(rank)) seen[rank] = true;
  if (holder(rank) == rank) {
    return Invalid("rank ", rank, " runs ", stuck(rank), " before ", wanted(rank),
                   ", which it depends on");
  }
  std::vector<std::string> waits;
  for (int at = rank; waits.empty() || at != rank; at = holder(at)) {
    waits.push_back(absl::StrCat("rank ", at, " waits at ", stuck(at), " for ", wanted(at)));
  }
  return Invalid("deadlock: ", absl::StrJoin(waits, "; "));
}

}  // namespace

absl::StatusOr<Graph> Graph::Create(const Schedule& schedule) {
  ABSL_RETURN_IF_ERROR(CheckBounds(schedule));
  Graph graph;
  graph.ranks_ = schedule.ranks();
  Table places(schedule);
  size_t total = 0;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    int place = 0;
    for (const Action& action : schedule.actions[rank]) {
      if (places[action] != 0) return Invalid("rank ", rank, " repeats ", action);
      places[action] = ++place;
      if (action.pass != Pass::kForward) graph.forward_only_ = false;
    }
    total += place;
  }
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    for (int microbatch = 0; microbatch < schedule.microbatches; ++microbatch) {
      ABSL_RETURN_IF_ERROR(
          CheckPasses(schedule.stage_ranks[stage], stage, microbatch, graph.forward_only_, places));
    }
  }

  graph.nodes_.reserve(total);
  Table numbers(schedule);
  std::vector<size_t> next(schedule.ranks());
  std::vector<int> awake(schedule.ranks());
  std::iota(awake.begin(), awake.end(), 0);
  // An action's number is 0 until it runs, or -1 if the rank that takes its result waits for it.
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    for (; next[rank] < schedule.actions[rank].size(); ++next[rank]) {
      const Action& action = schedule.actions[rank][next[rank]];
      Node node{rank, Slot(action.stage, action.pass), 0, 0};
      if (const std::optional<Action> source = Source(action, schedule.stages(), places)) {
        node.after = numbers[*source];
        if (node.after <= 0) {
          numbers[*source] = -1;
          break;
        }
        if (schedule.stage_ranks[source->stage] != rank)
          node.boundary = std::max(source->stage, action.stage);
      }
      if (numbers[action] < 0) {
        awake.push_back(
            schedule.stage_ranks[action.stage + (action.pass == Pass::kForward ? 1 : -1)]);
      }
      graph.nodes_.push_back(node);
      numbers[action] = static_cast<int>(graph.nodes_.size());
    }
  }
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    if (next[rank] < schedule.actions[rank].size()) return Deadlock(schedule, next, rank, places);
  }
  return graph;
}

double Graph::Run(absl::Span<const double> durations, absl::Span<const double> transfers,
                  std::vector<double>& ends) const {
  ends.resize(nodes_.size() + 1);
  ends[0] = 0;
  std::vector<double> clocks(ranks_);
  size_t number = 0;
  for (const Node& node : nodes_) {
    double& clock = clocks[node.rank];
    clock = std::max(clock, ends[node.after] + transfers[node.boundary]) + durations[node.slot];
    ends[++number] = clock;
  }
  return std::ranges::max(clocks);
}

}  // namespace baton::partition::internal
