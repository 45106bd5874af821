#include "baton/partition/simulator.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "baton/partition/internal/graph.h"
#include "baton/partition/internal/stage_costs.h"

namespace baton::partition {
namespace {

int64_t PeakBytes(const std::vector<Action>& actions, absl::Span<const StageCost> costs,
                  bool forward_only) {
  int64_t held = 0;
  int64_t peak = 0;
  for (const Action& action : actions) {
    const StageCost& cost = costs[action.stage];
    switch (action.pass) {
      case Pass::kForward:
        peak = std::max(peak, held + cost.activation_bytes);
        if (!forward_only) held += cost.activation_bytes;
        break;
      case Pass::kBackward:
        held -= cost.activation_bytes;
        break;
      case Pass::kInput:
        held -= cost.freed_by_input_bytes;
        break;
      case Pass::kWeight:
        held -= cost.activation_bytes - cost.freed_by_input_bytes;
        break;
    }
  }
  return peak;
}

}  // namespace

absl::StatusOr<Simulation> Simulate(const Schedule& schedule, absl::Span<const StageCost> costs) {
  ABSL_ASSIGN_OR_RETURN(const internal::Graph graph, internal::Graph::Create(schedule));
  if (std::ssize(costs) != schedule.stages()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the schedule has ", schedule.stages(), " stages, but there are costs for ", costs.size()));
  }
  ABSL_RETURN_IF_ERROR(internal::CheckCosts(costs, schedule.microbatches));
  const internal::Times times(costs);
  std::vector<double> ends;
  Simulation result;
  result.makespan = graph.Run(times.durations, times.transfers, ends);
  result.events.resize(schedule.ranks());
  double busy = 0;
  size_t number = 0;
  for (const internal::Graph::Node& node : graph.nodes()) {
    std::vector<Event>& events = result.events[node.rank];
    const double start = std::max(events.empty() ? 0 : events.back().end,
                                  ends[node.after] + times.transfers[node.boundary]);
    events.push_back({schedule.actions[node.rank][events.size()], start, ends[++number]});
    result.span = std::max(result.span, events.back().end - events.front().start);
    busy += times.durations[node.slot];
  }
  if (result.makespan > 0)
    result.bubble = std::max(0.0, 1 - busy / schedule.ranks() / result.makespan);
  for (const std::vector<Action>& actions : schedule.actions)
    result.peak_bytes.push_back(PeakBytes(actions, costs, graph.forward_only()));
  for (int stage = 0; stage < schedule.stages(); ++stage)
    result.peak_bytes[schedule.stage_ranks[stage]] += costs[stage].state_bytes;
  return result;
}

}  // namespace baton::partition
