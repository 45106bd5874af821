#include "baton/partition/planner.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "baton/base/units.h"
#include "baton/partition/internal/cost_model.h"
#include "baton/partition/internal/footprint.h"
#include "baton/partition/internal/graph.h"
#include "baton/partition/internal/refine.h"
#include "baton/partition/internal/stage_costs.h"

namespace baton::partition {
namespace {

using internal::Score;

// The search's budget for each kind and chunk count, in simulated actions. It takes a few
// hundredths of a second.
constexpr int64_t kBudget = 16'000'000;
constexpr double kAsGood = 1.01;

struct Shape {
  ScheduleKind kind;
  int chunks;
};

// The kinds and chunk counts that the options allow, simplest first.
absl::StatusOr<std::vector<Shape>> Shapes(const PlanOptions& options) {
  using enum ScheduleKind;
  std::optional<int> chunks = options.chunks;
  if (chunks) {
    ABSL_ASSIGN_OR_RETURN(chunks, ChunksOf(options.kind.value_or(kInterleaved), *chunks));
  }
  if (options.partition) {
    const int stages = static_cast<int>(options.partition->size());
    ABSL_RETURN_IF_ERROR(ByRank(*options.partition, options.ranks).status());
    if (!chunks) {
      ABSL_ASSIGN_OR_RETURN(chunks,
                            ChunksOf(options.kind.value_or(kInterleaved), stages / options.ranks));
    }
    if (*chunks != stages / options.ranks) {
      return absl::InvalidArgumentError(
          absl::StrCat("the partition has ", stages, " stages, but ", options.ranks, " ranks of ",
                       *chunks, " chunks need ", int64_t{options.ranks} * *chunks));
    }
  }
  std::vector<Shape> shapes;
  for (const ScheduleKind kind : {kOneFOneB, kGPipe, kZbH1, kZbH2, kInterleaved, kZbV}) {
    if (options.kind && kind != *options.kind) continue;
    if (chunks) {
      const bool repeats_1f1b = kind == kInterleaved && *chunks == 1 && !options.kind;
      if (ChunksOf(kind, *chunks).value_or(0) == *chunks && !repeats_1f1b)
        shapes.push_back({kind, *chunks});
    } else if (kind == kInterleaved) {
      for (int count = 2; count <= 4; ++count) shapes.push_back({kind, count});
    } else {
      shapes.push_back({kind, kind == kZbV ? 2 : 1});
    }
  }
  return shapes;
}

// Finds the best partition for one schedule.
class Fitter {
 public:
  Fitter(const internal::CostModel& model, const PlanOptions& options, Shape shape,
         const Schedule& schedule, const internal::Graph& graph)
      : model_(model),
        options_(options),
        shape_(shape),
        schedule_(schedule),
        graph_(graph),
        footprint_(model, schedule) {}

  absl::StatusOr<Candidate> Fit() {
    ABSL_ASSIGN_OR_RETURN(Partition partition, Choose());
    const internal::Footprint::Peak peak = footprint_.Of(partition);
    const double seconds = Makespan(partition) + model_.TailSeconds(partition, schedule_);
    const bool fits = Excess(partition) == 0;
    return Candidate{shape_.kind,
                     shape_.chunks,
                     std::move(partition),
                     seconds,
                     internal::ToBytes(peak.bytes),
                     internal::ToBytes(peak.activation_bytes),
                     fits};
  }

 private:
  struct Loads {
    double busiest = 0;  // One rank's seconds of computing in a step.
    // The sum of the squares of the ranks' seconds and, with less weight, of the stages'.
    double squares = 0;
  };

  absl::StatusOr<Partition> Choose() {
    if (options_.partition) return *options_.partition;
    if (options_.method == Method::kParameters) return model_.ByParameters(schedule_.stages());
    ABSL_ASSIGN_OR_RETURN(Partition uniform, Uniform(model_.layers(), options_.ranks, shape_.chunks,
                                                     PlacementOf(shape_.kind)));
    if (options_.method == Method::kUniform) return uniform;

    ABSL_ASSIGN_OR_RETURN(Partition balanced, model_.ByTime(schedule_.stages()));
    if (Excess(balanced) > 0) {
      ABSL_ASSIGN_OR_RETURN(Partition leanest, footprint_.Leanest());
      if (Excess(leanest) > 0) return leanest;
      balanced = footprint_.Within(static_cast<double>(*options_.memory_cap), leanest);
    }
    std::vector<Partition> seeds = {balanced, uniform};
    if (shape_.chunks > 1) {
      // Even stages need not make even ranks, and this search is far cheaper than simulating.
      seeds.push_back(internal::Refine(
          seeds, kBudget / 2, [&](const Partition& partition, const Score& best, int64_t& work) {
            work += 20 + 2 * int64_t{schedule_.stages()};
            const Score score = {0, LoadsOf(partition).squares, 0};
            if (!(score < best) || !options_.memory_cap) return score;
            work += footprint_.work();
            return Score{Excess(partition), score[1], 0};
          }));
    }
    return internal::Refine(seeds, kBudget,
                            [&](const Partition& partition, const Score& best, int64_t& work) {
                              return Rate(partition, best, work);
                            });
  }

  // Scores a partition by its bytes over the cap, then its step time, then its evenness, which
  // leads the search across the plateaus where several ranks are the slowest. The busiest rank's
  // load is a lower bound on the makespan, so many partitions lose without being simulated.
  Score Rate(const Partition& partition, const Score& best, int64_t& work) {
    work += 100 + 4 * int64_t{schedule_.stages()};
    const Loads loads = LoadsOf(partition);
    const double tail = model_.TailSeconds(partition, schedule_);
    // As floats, times that differ only by rounding are equal.
    Score score = {0, static_cast<float>(loads.busiest + tail), loads.squares};
    if (best < score) return score;
    if (options_.memory_cap) work += footprint_.work();
    score[0] = Excess(partition);
    if (best < score) return score;
    work += std::ssize(graph_.nodes());
    score[1] = static_cast<float>(Makespan(partition) + tail);
    return score;
  }

  Loads LoadsOf(const Partition& partition) {
    Loads loads;
    rank_seconds_.assign(schedule_.ranks(), 0);
    for (int stage = 0; stage < schedule_.stages(); ++stage) {
      const double seconds = model_.Seconds(partition[stage]) * schedule_.microbatches;
      rank_seconds_[schedule_.stage_ranks[stage]] += seconds;
      loads.squares += seconds * seconds / 16;
    }
    for (const double seconds : rank_seconds_) {
      loads.busiest = std::max(loads.busiest, seconds);
      loads.squares += seconds * seconds;
    }
    return loads;
  }

  double Excess(const Partition& partition) const {
    if (!options_.memory_cap) return 0;
    return std::max(0.0,
                    footprint_.Of(partition).bytes - static_cast<double>(*options_.memory_cap));
  }

  double Makespan(const Partition& partition) {
    const internal::Times times(model_.Stages(partition, schedule_.stage_ranks));
    return graph_.Run(times.durations, times.transfers, ends_);
  }

  const internal::CostModel& model_;
  const PlanOptions& options_;
  const Shape shape_;
  const Schedule& schedule_;
  const internal::Graph& graph_;
  const internal::Footprint footprint_;
  // Scratch space.
  std::vector<double> rank_seconds_;
  std::vector<double> ends_;
};

absl::StatusOr<Candidate> Try(const internal::CostModel& model, const PlanOptions& options,
                              Shape shape) {
  ABSL_ASSIGN_OR_RETURN(const Schedule schedule, MakeSchedule(shape.kind, options.ranks,
                                                              options.microbatches, shape.chunks));
  ABSL_RETURN_IF_ERROR(Uniform(model.layers(), schedule.stages()).status());
  ABSL_ASSIGN_OR_RETURN(const internal::Graph graph, internal::Graph::Create(schedule));
  return Fitter(model, options, shape, schedule, graph).Fit();
}

// Formats the stages' sizes as "1,3,3,1", with long runs as "4x30".
std::string Sizes(const Partition& partition) {
  std::vector<std::string> parts;
  for (size_t first = 0; first < partition.size();) {
    const int size = partition[first].size();
    size_t run = 1;
    while (first + run < partition.size() && partition[first + run].size() == size) ++run;
    parts.push_back(run > 3 ? absl::StrCat(size, "x", run) : absl::StrCat(size));
    first += run > 3 ? run : 1;
  }
  return absl::StrJoin(parts, ",");
}

}  // namespace

absl::StatusOr<std::vector<Candidate>> internal::Candidates(const Profile& profile,
                                                            const PlanOptions& options) {
  ABSL_RETURN_IF_ERROR(Validate(profile));
  const internal::CostModel model(profile);
  if (options.partition) {
    ABSL_RETURN_IF_ERROR(internal::CheckCovers(*options.partition, model.layers()));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Shape> shapes, Shapes(options));
  std::vector<Candidate> candidates;
  absl::Status refusal;  // Matters only if every shape is refused, as for too few layers.
  for (const Shape shape : shapes) {
    absl::StatusOr<Candidate> candidate = Try(model, options, shape);
    refusal.Update(candidate.status());
    if (candidate.ok()) candidates.push_back(*std::move(candidate));
  }
  if (candidates.empty()) return refusal;
  return candidates;
}

absl::StatusOr<Plan> MakePlan(const Profile& profile, const PlanOptions& options) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Candidate> candidates, internal::Candidates(profile, options));
  const auto speed = [](const Candidate& candidate) {
    return std::pair(!candidate.fits, candidate.step_seconds);
  };
  const Candidate fastest = std::ranges::min(candidates, {}, speed);
  if (!fastest.fits) {
    return internal::OverCap(*options.memory_cap,
                             std::ranges::min(candidates, {}, &Candidate::peak_bytes).peak_bytes);
  }
  const auto chosen = std::ranges::min_element(candidates, {}, [&](const Candidate& candidate) {
    return std::tuple(!candidate.fits, candidate.step_seconds > kAsGood * fastest.step_seconds,
                      candidate.activation_bytes);
  });
  Plan plan{std::move(*chosen), {}};
  candidates.erase(chosen);
  std::ranges::stable_sort(candidates, {}, speed);
  plan.alternatives = std::move(candidates);
  return plan;
}

std::string Explain(const Plan& plan) {
  std::string text =
      absl::StrFormat("  %-11s %6s %11s %8s %11s %11s  %s\n", "schedule", "chunks", "step (s)",
                      "vs plan", "peak", "activations", "layers per stage");
  const auto add = [&](char mark, const Candidate& row) {
    const double change = plan.step_seconds > 0 ? row.step_seconds / plan.step_seconds - 1 : 0;
    absl::StrAppendFormat(&text, "%c %-11s %6d %11.5g %+7.1f%% %11s %11s  %s%s\n", mark,
                          ToString(row.kind), row.chunks, row.step_seconds, 100 * change,
                          base::FormatBytes(row.peak_bytes),
                          base::FormatBytes(row.activation_bytes), Sizes(row.partition),
                          row.fits ? "" : " (over the cap)");
  };
  add('*', plan);
  for (const Candidate& alternative : plan.alternatives) add(' ', alternative);
  if (!plan.alternatives.empty() && plan.alternatives[0].fits &&
      plan.alternatives[0].step_seconds < plan.step_seconds) {
    text +=
        "Within 1% of the fastest, less activation memory wins, and then the simpler schedule.\n";
  }
  return text;
}

}  // namespace baton::partition
