// Pipeline schedules as data: what each rank does in a step, in order.
//
//   auto schedule = MakeSchedule(ScheduleKind::kOneFOneB, /*ranks=*/2, /*microbatches=*/3);
//   absl::StrJoin(schedule->actions[0], ",");  // "0F0,0F1,0B0,0F2,0B1,0B2"
#ifndef BATON_PARTITION_SCHEDULE_H_
#define BATON_PARTITION_SCHEDULE_H_

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/partition/partition.h"

namespace baton::partition {

enum class Pass {
  kForward,   // F
  kBackward,  // B: the input and weight gradients together
  kInput,     // I: the input gradient
  kWeight,    // W: the weight gradient
};

// One pass of one stage over one microbatch.
struct Action {
  Pass pass = Pass::kForward;
  int stage = 0;
  int microbatch = 0;

  friend bool operator==(const Action&, const Action&) = default;
};

// Formats an action as its stage, pass and microbatch, as in PyTorch's schedule files: "2F3".
std::string ToString(const Action& action);
std::ostream& operator<<(std::ostream& out, const Action& action);

template <typename Sink>
void AbslStringify(Sink& sink, const Action& action) {
  sink.Append(ToString(action));
}

// One training step of a pipeline. `Validate` (validator.h) checks that it can run.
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

// The built-in schedules. A chunk is one of a rank's stages, and "zb" stands for zero bubble.
// `kZbH1` and `kZbH2` have one chunk, like 1F1B.
enum class ScheduleKind {
  kGPipe,        // "gpipe": every forward pass, then every backward pass. Any chunks.
  kOneFOneB,     // "1f1b": one chunk; rank r holds at most `ranks - r` microbatches at once.
  kInterleaved,  // "interleaved": 1F1B over any chunks, placed round-robin.
  kZbH1,         // "zb_h1": 1F1B with W put off to fill bubbles, in the same peak memory.
  kZbH2,         // "zb_h2": more forward passes up front as well, in twice the memory.
  kZbV,          // "zb_v": two chunks placed in a V, with split backward, in 1F1B's peak memory.
};

// Returns the name that is quoted beside `kind` above.
std::string ToString(ScheduleKind kind);
std::ostream& operator<<(std::ostream& out, ScheduleKind kind);
// The inverse of `ToString`. Returns InvalidArgument, with the known names, for any other name.
absl::StatusOr<ScheduleKind> ParseScheduleKind(std::string_view name);

template <typename Sink>
void AbslStringify(Sink& sink, ScheduleKind kind) {
  sink.Append(ToString(kind));
}

// Returns how `kind` places its stages on ranks, whatever the number of microbatches.
Placement PlacementOf(ScheduleKind kind);

// Returns the number of stages that `kind` gives each rank when asked for `chunks`: `kZbV` takes 1
// to mean its 2. Returns InvalidArgument if `kind` cannot have that many.
absl::StatusOr<int> ChunksOf(ScheduleKind kind, int chunks = 1);

// Builds a schedule for any number of microbatches, whether or not the ranks divide it. Each stage
// runs each pass in microbatch order. Returns InvalidArgument unless all counts are positive, their
// product is at most 2^24, and `ChunksOf` accepts `chunks`. `kZbV` takes at most 4096 ranks.
absl::StatusOr<Schedule> MakeSchedule(ScheduleKind kind, int ranks, int microbatches,
                                      int chunks = 1);

// Returns, for each stage, the most microbatches whose activations it holds at once: from F until
// B, or until W under split backward. That is 1 in a forward-only schedule.
// Precondition: `schedule` passes `Validate` (validator.h).
std::vector<int> PeakInFlight(const Schedule& schedule);

// Builds a schedule of forward passes alone, for evaluation, on any placement of stages, such as
// another schedule's `stage_ranks`. Precondition: no rank is negative.
Schedule ForwardOnly(std::vector<int> stage_ranks, int microbatches);

}  // namespace baton::partition

#endif  // BATON_PARTITION_SCHEDULE_H_
