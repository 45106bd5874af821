// Predicting how long a schedule takes and how much memory it holds.
//
//   const std::vector<StageCost> costs(4, {.forward = 1, .input = 1, .weight = 1});
//   const Schedule schedule = *MakeSchedule(ScheduleKind::kOneFOneB, 4, 8);
//   absl::StatusOr<Simulation> run = Simulate(schedule, costs);  // Its makespan is 33.
//
// Every action starts once its rank is free and its input has arrived. Transfers overlap with
// computing and with each other. A rank's memory is the state of its stages, plus the activations
// that each F adds and that B, or I and W, free. internal/graph.h has the algorithm, and timeline.h
// draws the result.
#ifndef BATON_PARTITION_SIMULATOR_H_
#define BATON_PARTITION_SIMULATOR_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/partition/schedule.h"
#include "baton/partition/stage_cost.h"

namespace baton::partition {

// An action, and when it runs.
struct Event {
  Action action;
  double start = 0;
  double end = 0;
};

// What `Simulate` predicts. Times are in the unit of the costs.
struct Simulation {
  // When the last action ends.
  double makespan = 0;
  // The longest time from a rank's first action to the end of its last. This is the step time only
  // if the ranks need not synchronize between steps.
  double span = 0;
  // The share of the makespan that the average rank is idle.
  double bubble = 0;
  // For each rank, the most bytes of state and activations that it holds at once.
  std::vector<int64_t> peak_bytes;
  // For each rank, its actions in order, with their times.
  std::vector<std::vector<Event>> events;
};

// Simulates one step of `schedule`. Returns InvalidArgument if the schedule fails `Validate`,
// `costs` does not have one entry for each stage, a cost is negative or not finite, a stage frees
// more bytes than it holds, or a sum overflows.
absl::StatusOr<Simulation> Simulate(const Schedule& schedule, absl::Span<const StageCost> costs);

}  // namespace baton::partition

#endif  // BATON_PARTITION_SIMULATOR_H_
