#include "baton/dist/pipeline/internal/transfer_order.h"

#include <map>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "baton/partition/simulator.h"

namespace baton::dist::internal {
namespace {

using partition::Pass;

std::optional<Transfer> SentBy(const partition::Action& action,
                               const std::vector<int>& stage_ranks) {
  const bool back = action.pass != Pass::kForward;
  const int next = action.stage + (back ? -1 : 1);
  if (action.pass == Pass::kWeight || next < 0 || next == std::ssize(stage_ranks) ||
      stage_ranks[next] == stage_ranks[action.stage]) {
    return std::nullopt;
  }
  return Transfer{{back, next, action.microbatch}, stage_ranks[action.stage], stage_ranks[next]};
}

}  // namespace

absl::StatusOr<std::vector<ScheduleStep>> OrderTransfers(const partition::Schedule& schedule,
                                                         int rank) {
  // The costs are whole numbers, so that every rank computes exactly the same times.
  const std::vector<partition::StageCost> costs(schedule.stages(),
                                                {.forward = 1, .input = 1, .weight = 1});
  ABSL_ASSIGN_OR_RETURN(const partition::Simulation run, partition::Simulate(schedule, costs));

  // At equal times, transfers go before the actions that may need them, and in order of sender.
  const int after_all_senders = schedule.ranks();
  std::map<std::pair<double, int>, ScheduleStep> by_time;
  for (int other = 0; other < schedule.ranks(); ++other) {
    for (const partition::Event& event : run.events[other]) {
      if (other == rank) by_time[{event.start, after_all_senders}] = event.action;
      const std::optional<Transfer> sent = SentBy(event.action, schedule.stage_ranks);
      if (sent && (sent->from == rank || sent->to == rank)) by_time[{event.end, other}] = *sent;
    }
  }
  std::vector<ScheduleStep> steps;
  steps.reserve(by_time.size());
  for (const auto& [time, step] : by_time) steps.push_back(step);
  return steps;
}

}  // namespace baton::dist::internal
