// Pipeline schedules as data: what each rank does in a step, in order.
//
//   absl::StatusOr<Schedule> schedule = OneFOneB(/*ranks=*/2, /*microbatches=*/3);
//   absl::StrJoin(schedule->actions[0], ",");  // "0F0,0F1,0B0,0F2,0B1,0B2"
#ifndef BATON_PARTITION_SCHEDULE_H_
#define BATON_PARTITION_SCHEDULE_H_

#include <iosfwd>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::partition {

enum class Pass {
  kForward,   // F
  kBackward,  // B: the input and weight gradients together
  kInput,     // I: the input gradient
  kWeight,    // W: the weight gradient
};

struct Action {
  Pass pass = Pass::kForward;
  int stage = 0;
  int microbatch = 0;

  friend bool operator==(const Action&, const Action&) = default;
};

// Stage, pass and microbatch, as in PyTorch's schedule files: "2F3".
std::string ToString(const Action& action);
std::ostream& operator<<(std::ostream& out, const Action& action);

template <typename Sink>
void AbslStringify(Sink& sink, const Action& action) {
  sink.Append(ToString(action));
}

struct Schedule {
  int microbatches = 0;
  // The rank that holds each stage.
  std::vector<int> stage_ranks;
  // For each rank, its actions in order.
  std::vector<std::vector<Action>> actions;

  int ranks() const { return static_cast<int>(actions.size()); }
  int stages() const { return static_cast<int>(stage_ranks.size()); }
  friend bool operator==(const Schedule&, const Schedule&) = default;
};

// One stage on each rank, which alternates forward and backward passes once the pipeline is full,
// so that rank r holds the activations of at most `ranks - r` microbatches. Both counts must be
// positive, and their product at most 2^24.
absl::StatusOr<Schedule> OneFOneB(int ranks, int microbatches);

// Forward passes alone, for evaluation, on any placement of stages, such as another schedule's
// `stage_ranks`. Precondition: no rank is negative.
Schedule ForwardOnly(std::vector<int> stage_ranks, int microbatches);

}  // namespace baton::partition

#endif  // BATON_PARTITION_SCHEDULE_H_
