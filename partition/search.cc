#include "baton/partition/search.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/partition/internal/footprint.h"
#include "baton/partition/internal/stage_costs.h"

namespace baton::partition {
namespace {

constexpr int64_t kBudget = 30'000'000;  // In simulated actions.
constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr std::array<double, 7> kPatiences = {0, 0.25, 0.5, 1, 2, 4, 1e9};

// What decides a rank's order. It runs `lead` forward passes, then I and F in turn. W runs when
// memory is short, or in a gap that it fits. In a shorter gap it delays the next action, so it runs
// there only once the rank's idle time would exceed `patience` times a W.
struct Policy {
  int lead = 1;
  double patience = 0;
};

using Policies = std::vector<Policy>;

// Searches over a `Policy` for each rank, and not over orders of actions. `Run` turns the policies
// into a timed schedule by simulating the ranks greedily. `Seed` tries a grid of policies derived
// from the stages' times, and `Improve` then climbs from the best, until no change helps or
// `kBudget` is spent.
class Searcher {
 public:
  Searcher(absl::Span<const StageCost> costs, const SearchOptions& options)
      : costs_(costs),
        options_(options),
        ranks_(static_cast<int>(costs.size())),
        microbatches_(options.microbatches),
        cap_(options.memory_cap.value_or(std::numeric_limits<int64_t>::max())),
        forward_ends_(costs.size() * microbatches_),
        input_ends_(forward_ends_.size()) {}

  Schedule Search() {
    Seed();
    while (work_ < kBudget && Improve()) {
    }
    Schedule schedule{microbatches_, std::vector<int>(ranks_), {}};
    std::iota(schedule.stage_ranks.begin(), schedule.stage_ranks.end(), 0);
    schedule.actions.resize(ranks_);
    Run(best_, &schedule);
    return schedule;
  }

 private:
  // The objective, then the sum of all spans, which shows progress on ranks that are not yet last.
  using Score = std::pair<double, double>;

  struct Rank {
    int forwards = 0;
    int inputs = 0;
    int weights = 0;
    int64_t bytes = 0;
    double first = 0;
    double clock = 0;
    double idle = 0;
  };

  // Tries policies whose leads fill various shares of the time until a rank's first gradient comes
  // back.
  void Seed() {
    for (int step = 0; step < 48; ++step) {
      for (const double patience : kPatiences) {
        if (!best_.empty() && work_ > kBudget / 2) return;
        Policies policies(ranks_, {1, patience});
        double wait = 0;
        for (int rank = ranks_ - 2; rank >= 0; --rank) {
          const StageCost& next = costs_[rank + 1];
          wait += next.forward + next.input + next.split_overhead + 2 * costs_[rank].transfer;
          const double fill =
              costs_[rank].forward > 0 ? wait / costs_[rank].forward : microbatches_;
          const int sweep = step / 16;
          const double lead = 1 + fill * (0.4 + 0.05 * (step % 16)) + 0.49 * sweep;
          policies[rank].lead = static_cast<int>(std::min<double>(lead, microbatches_));
        }
        Offer(std::move(policies));
      }
    }
  }

  // Tries one round of changes to the policy of a rank, or of a run of ranks. Returns whether any
  // helped.
  bool Improve() {
    bool gained = false;
    for (int rank = 0; rank < ranks_ && work_ < kBudget; ++rank) {
      for (const Range run : {Range{rank, rank + 1}, Range{0, rank + 1}, Range{rank, ranks_}}) {
        const auto change = [&](auto edit) {
          Policies policies = best_;
          std::for_each(policies.begin() + run.begin, policies.begin() + run.end, edit);
          gained |= Offer(std::move(policies));
        };
        for (const int more : {1, -1}) change([&](Policy& policy) { policy.lead += more; });
        for (const double patience : kPatiences)
          change([&](Policy& policy) { policy.patience = patience; });
      }
    }
    return gained;
  }

  // Simulates `policies`, and keeps them if they are the best so far. Returns whether they are.
  bool Offer(Policies policies) {
    // A lead above the previous rank's would deadlock, and one above the cap could not run.
    int64_t most = microbatches_;
    for (int rank = 0; rank < ranks_; ++rank) {
      const StageCost& cost = costs_[rank];
      if (cost.activation_bytes > 0)
        most = std::min(most, (cap_ - cost.state_bytes) / cost.activation_bytes);
      most = policies[rank].lead =
          static_cast<int>(std::clamp<int64_t>(policies[rank].lead, 1, most));
    }
    work_ += 3 * std::ssize(forward_ends_);
    const Score score = Run(policies, nullptr);
    if (!(score < best_score_)) return false;
    best_score_ = score;
    best_ = std::move(policies);
    return true;
  }

  // Simulates a step under `policies`. Also records the actions in `schedule`, unless that is null.
  Score Run(const Policies& policies, Schedule* schedule) {
    state_.assign(ranks_, {});
    while (state_[0].inputs < microbatches_) {
      for (int rank = 0; rank < ranks_; ++rank) Advance(rank, policies[rank], schedule);
      for (int rank = ranks_ - 1; rank >= 0; --rank) Advance(rank, policies[rank], schedule);
    }
    Score score = {0, 0};
    for (int rank = 0; rank < ranks_; ++rank) {
      Rank& own = state_[rank];
      while (own.weights < microbatches_) RunWeight(rank, schedule);
      score.first = std::max(score.first, own.clock - (options_.by_span ? own.first : 0));
      score.second += own.clock - own.first;
    }
    return score;
  }

  // Runs `rank` until it needs a result whose time is not known yet.
  void Advance(int rank, const Policy& policy, Schedule* schedule) {
    Rank& own = state_[rank];
    const StageCost& cost = costs_[rank];
    const auto at = [&](int stage, int microbatch) {
      return static_cast<size_t>(stage) * microbatches_ + microbatch;
    };
    while (own.inputs < microbatches_) {
      const bool forward = own.forwards < std::min(microbatches_, own.inputs + policy.lead);
      double ready = 0;
      if (forward && rank > 0) {
        if (state_[rank - 1].forwards == own.forwards) return;
        ready = forward_ends_[at(rank - 1, own.forwards)] + costs_[rank - 1].transfer;
      } else if (!forward && rank + 1 < ranks_) {
        if (state_[rank + 1].inputs == own.inputs) return;
        ready = input_ends_[at(rank + 1, own.inputs)] + cost.transfer;
      }
      while (own.weights < own.inputs) {
        const double gap = ready - own.clock;
        const bool full = forward && own.bytes + cost.activation_bytes > cap_ - cost.state_bytes;
        const bool restless = gap > 0 && own.idle + gap > policy.patience * cost.weight;
        if (!full && !restless && gap < cost.weight) break;
        RunWeight(rank, schedule);
      }
      if (own.forwards == 0) own.first = own.clock = ready;
      own.idle += std::max(0.0, ready - own.clock);
      own.clock =
          std::max(own.clock, ready) + (forward ? cost.forward : cost.input + cost.split_overhead);
      own.bytes += forward ? cost.activation_bytes : -cost.freed_by_input_bytes;
      const int microbatch = forward ? own.forwards++ : own.inputs++;
      (forward ? forward_ends_ : input_ends_)[at(rank, microbatch)] = own.clock;
      if (schedule != nullptr)
        schedule->actions[rank].push_back(
            {forward ? Pass::kForward : Pass::kInput, rank, microbatch});
    }
  }

  void RunWeight(int rank, Schedule* schedule) {
    Rank& own = state_[rank];
    if (schedule != nullptr) schedule->actions[rank].push_back({Pass::kWeight, rank, own.weights});
    ++own.weights;
    own.clock += costs_[rank].weight;
    own.bytes -= costs_[rank].activation_bytes - costs_[rank].freed_by_input_bytes;
  }

  const absl::Span<const StageCost> costs_;
  const SearchOptions options_;
  const int ranks_;
  const int microbatches_;
  const int64_t cap_;
  std::vector<double> forward_ends_;
  std::vector<double> input_ends_;
  std::vector<Rank> state_;
  Policies best_;
  Score best_score_ = {kNever, kNever};
  int64_t work_ = 0;
};

}  // namespace

absl::StatusOr<Schedule> SearchSchedule(absl::Span<const StageCost> costs,
                                        const SearchOptions& options) {
  std::vector<Schedule> schedules;
  for (const ScheduleKind kind : {ScheduleKind::kZbH1, ScheduleKind::kZbH2}) {
    ABSL_ASSIGN_OR_RETURN(schedules.emplace_back(),
                          MakeSchedule(kind, static_cast<int>(costs.size()), options.microbatches));
  }
  ABSL_RETURN_IF_ERROR(internal::CheckCosts(costs, options.microbatches));
  const int64_t cap = options.memory_cap.value_or(std::numeric_limits<int64_t>::max());
  int64_t least = 0;
  for (const StageCost& cost : costs)
    least = std::max(least, cost.state_bytes + cost.activation_bytes);
  if (least > cap) return internal::OverCap(cap, least);
  schedules.push_back(Searcher(costs, options).Search());

  std::vector<std::pair<double, int64_t>> scores;
  for (const Schedule& schedule : schedules) {
    ABSL_ASSIGN_OR_RETURN(const Simulation run, Simulate(schedule, costs));
    const int64_t peak = std::ranges::max(run.peak_bytes);
    scores.emplace_back(peak > cap ? kNever : options.by_span ? run.span : run.makespan, peak);
  }
  return std::move(schedules[std::ranges::min_element(scores) - scores.begin()]);
}

}  // namespace baton::partition
