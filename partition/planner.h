// Choosing a partition, chunks and a schedule for a model by simulating them.
//
//   absl::StatusOr<Plan> plan = MakePlan(profile, {.ranks = 4, .microbatches = 16});
//   absl::StatusOr<Schedule> schedule = MakeSchedule(plan->kind, 4, 16, plan->chunks);
//   std::cout << Explain(*plan);
//
// The planner tries each schedule kind and chunk count that the options allow. For each, it starts
// from the uniform partition and from the one balanced by time, rebalanced under the memory cap if
// it exceeds that. It then moves layers between stages, scoring each partition by its bytes over
// the cap, then by its simulated step time, then by evenness. The best partition becomes that
// schedule's `Candidate`, and `MakePlan` chooses among the candidates.
#ifndef BATON_PARTITION_PLANNER_H_
#define BATON_PARTITION_PLANNER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/partition/partition.h"
#include "baton/partition/profile.h"
#include "baton/partition/schedule.h"

namespace baton::partition {

// How the planner partitions the layers.
enum class Method {
  kTime,        // The least simulated step time.
  kUniform,     // The same number of layers in each stage.
  kParameters,  // `Balanced` by parameter bytes, a tied weight counting in each of its layers.
};

struct PlanOptions {
  // The ranks in the pipeline, and the microbatches in a step.
  int ranks = 1;
  int microbatches = 1;
  // The most bytes of state and activations on any rank. Default: no cap.
  std::optional<int64_t> memory_cap;
  // The schedule to use. Default: every kind is tried.
  std::optional<ScheduleKind> kind;
  // The stages on each rank. Default: what the kind or the partition implies; for interleaved, 2 to
  // 4 are tried.
  std::optional<int> chunks;
  // A fixed partition, whose number of stages is a multiple of `ranks`. Default: chosen by
  // `method`.
  std::optional<Partition> partition;
  Method method = Method::kTime;
};

// One way to run the model, and what the simulator predicts for it.
struct Candidate {
  ScheduleKind kind = ScheduleKind::kOneFOneB;
  int chunks = 1;
  Partition partition;
  // The time of a step: the makespan, plus the all-reduces of tied weights, plus the slowest rank's
  // optimizer update.
  double step_seconds = 0;
  // State and activations together, and activations alone, on the rank that has the most.
  int64_t peak_bytes = 0;
  int64_t activation_bytes = 0;
  // Whether `peak_bytes` is within the cap. If not, and the planner searched, `partition` is the
  // one with the lowest peak that it found.
  bool fits = true;

  friend bool operator==(const Candidate&, const Candidate&) = default;
};

// The chosen candidate, with those that it beat.
struct Plan : Candidate {
  // The best of every other kind and chunk count that was tried: those that fit, fastest first, and
  // then the others.
  std::vector<Candidate> alternatives;

  friend bool operator==(const Plan&, const Plan&) = default;
};

// Returns the plan with the least step time. Among those within 1% of it, the one with the least
// activation memory wins, and then the simplest. The result depends on the arguments alone, so
// every rank gets the same one, and `MakeSchedule` rebuilds its schedule.
//
// Small problems try every partition. Larger ones improve the balanced partition by a fixed amount
// of local search. Errors: ResourceExhausted if nothing fits the cap, with the least cap that would
// do; InvalidArgument for a profile that fails `Validate`, or options that no schedule meets.
absl::StatusOr<Plan> MakePlan(const Profile& profile, const PlanOptions& options);

// Returns a table of the plan and its alternatives, with their predicted times and memory.
std::string Explain(const Plan& plan);

namespace internal {

// The best partition for each kind and chunk count that `options` allow, simplest first, whether or
// not it fits the cap. There is at least one.
absl::StatusOr<std::vector<Candidate>> Candidates(const Profile& profile,
                                                  const PlanOptions& options);

}  // namespace internal
}  // namespace baton::partition

#endif  // BATON_PARTITION_PLANNER_H_
