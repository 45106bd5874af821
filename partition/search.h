// Building a zero-bubble schedule for measured times, under a memory cap.
//
//   auto schedule = SearchSchedule(costs, {.microbatches = 32, .memory_cap = bytes});
#ifndef BATON_PARTITION_SEARCH_H_
#define BATON_PARTITION_SEARCH_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/partition/schedule.h"
#include "baton/partition/simulator.h"

namespace baton::partition {

struct SearchOptions {
  int microbatches = 1;
  // The most bytes on any rank, as `Simulate` counts them. Default: no cap.
  std::optional<int64_t> memory_cap;
  // Whether to minimize `Simulation::span` instead of the makespan.
  bool by_span = false;
};

// Returns a schedule with split backward and one stage on each rank, given each stage's cost. The
// search is a heuristic with a fixed amount of work, so the result depends on the arguments alone.
// It is no slower than ZB-H1 or ZB-H2 where those fit.
//
// Errors: ResourceExhausted if the cap is too small for one microbatch, with the least cap that
// would do; InvalidArgument for counts that `MakeSchedule` refuses, or costs that `Simulate` does.
absl::StatusOr<Schedule> SearchSchedule(absl::Span<const StageCost> costs,
                                        const SearchOptions& options);

}  // namespace baton::partition

#endif  // BATON_PARTITION_SEARCH_H_
