#include "baton/partition/internal/footprint.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "baton/base/units.h"
#include "baton/partition/internal/refine.h"

namespace baton::partition::internal {
namespace {

constexpr int64_t kBudget = 3'000'000;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Scores a stage that holds a range. The score must not fall when the range grows.
using StageScore = absl::FunctionRef<double(int stage, Range)>;

// Returns a partition in which no stage scores above `limit`, if there is one. Filling each stage
// greedily could miss it, as a layer may fit a later stage and not an earlier one, so this tracks
// every reachable cut.
std::optional<Partition> Reach(int layers, int stages, double limit, StageScore score) {
  const int width = layers - stages + 1;  // Stage s ends at s + 1 + i, for an i below this.
  std::vector<int> begins(static_cast<size_t>(stages) * width, -1);
  const auto begin_of = [&](int stage, int end) -> int& {
    return begins[static_cast<size_t>(stage) * width + end - stage - 1];
  };
  for (int stage = 0; stage < stages; ++stage) {
    int begin = stage == 0 ? 0 : -1;  // The latest reachable one, which makes the smallest stage.
    for (int end = stage + 1; end <= stage + width; ++end) {
      if (stage > 0 && begin_of(stage - 1, end - 1) >= 0) begin = end - 1;
      if (begin >= 0 && score(stage, {begin, end}) <= limit) begin_of(stage, end) = begin;
    }
  }
  if (begin_of(stages - 1, layers) < 0) return std::nullopt;
  Partition partition(stages);
  for (int stage = stages - 1, end = layers; stage >= 0; end = partition[stage--].begin)
    partition[stage] = {begin_of(stage, end), end};
  return partition;
}

// Returns the partition whose highest score is lowest, by bisection, or nullopt if that is
// infinite.
std::optional<Partition> Minimax(int layers, int stages, StageScore score) {
  // Doubles that are not negative are ordered as their bits are.
  int64_t low = 0;
  auto high = std::bit_cast<int64_t>(std::numeric_limits<double>::max());
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (Reach(layers, stages, std::bit_cast<double>(middle), score)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return Reach(layers, stages, std::bit_cast<double>(low), score);
}

}  // namespace

Footprint::Footprint(const CostModel& model, const Schedule& schedule)
    : model_(model),
      schedule_(schedule),
      defers_(model.DeferredBytes({0, model.layers()}) > 0),
      in_flight_(PeakInFlight(schedule)),
      awaiting_(schedule.stages()),
      stages_(schedule.ranks()),
      moments_(schedule.ranks()) {
  std::vector<size_t> chunk_of;
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    std::vector<int>& stages = stages_[schedule.stage_ranks[stage]];
    chunk_of.push_back(stages.size());
    stages.push_back(stage);
  }
  work_ = 100 + 10 * int64_t{schedule.stages()};
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    const std::vector<Action>& actions = schedule.actions[rank];
    const bool forward_only = std::ranges::all_of(
        actions, [](const Action& action) { return action.pass == Pass::kForward; });
    std::set<std::vector<int>> moments;
    const size_t counts = defers_ ? 2 : 1;
    std::vector<int> held(counts * stages_[rank].size());
    bool rising = false;
    for (const Action& action : actions) {
      const size_t at = counts * chunk_of[action.stage];
      if (action.pass == Pass::kInput) {
        if (defers_) awaiting_[action.stage] = std::max(awaiting_[action.stage], ++held[at + 1]);
        rising |= defers_;
        continue;
      }
      int& count = held[at];
      if (action.pass == Pass::kForward) {
        ++count;
        rising = true;
        if (!forward_only) continue;
      }
      if (std::exchange(rising, false)) moments.insert(held);
      --count;
      if (defers_ && action.pass == Pass::kWeight) --held[at + 1];
    }
    for (const std::vector<int>& moment : moments)
      moments_[rank].insert(moments_[rank].end(), moment.begin(), moment.end());
    work_ += std::ssize(moments_[rank]) / 2;
  }
}

Footprint::Peak Footprint::Of(const Partition& partition) const {
  const std::vector<StageCost> costs = model_.Stages(partition, schedule_.stage_ranks);
  Peak peak;
  for (int rank = 0; rank < schedule_.ranks(); ++rank) {
    double bytes = 0;
    for (auto count = moments_[rank].begin(); count != moments_[rank].end();) {
      double held = 0;
      for (const int stage : stages_[rank]) {
        held += static_cast<double>(costs[stage].activation_bytes) * *count++;
        if (defers_) held += model_.DeferredBytes(partition[stage]) * *count++;
      }
      bytes = std::max(bytes, held);
    }
    peak.activation_bytes = std::max(peak.activation_bytes, bytes);
    for (const int stage : stages_[rank]) bytes += static_cast<double>(costs[stage].state_bytes);
    peak.bytes = std::max(peak.bytes, bytes);
    peak.squares += bytes * bytes;
  }
  return peak;
}

double Footprint::StageBytes(int stage, Range range) const {
  return model_.StateBytes(range) + in_flight_[stage] * model_.ActivationBytes(range) +
         awaiting_[stage] * model_.DeferredBytes(range);
}

absl::StatusOr<Partition> Footprint::Leanest() const {
  const int layers = model_.layers();
  const int stages = schedule_.stages();
  ABSL_ASSIGN_OR_RETURN(const Partition balanced, model_.ByTime(stages));
  if (int64_t{stages} * (layers - stages + 1) > (1 << 21)) {
    return absl::InvalidArgumentError(
        absl::StrCat(layers, " layers in ", stages,
                     " stages are too many to fit under a memory cap: merge neighbouring layers"));
  }
  Partition lean = Minimax(layers, stages, [&](int stage, Range range) {
                     return StageBytes(stage, range);
                   }).value_or(balanced);
  if (std::ranges::all_of(stages_, [](const auto& own) { return own.size() <= 1; })) return lean;
  return Refine({lean, balanced}, kBudget,
                [&](const Partition& partition, const Score&, int64_t& work) {
                  work += work_;
                  const Peak peak = Of(partition);
                  return Score{peak.bytes, peak.squares, 0};
                });
}

Partition Footprint::Within(double cap, const Partition& leanest) const {
  const int stages = schedule_.stages();
  if (auto balanced = model_.ByTime(stages); balanced.ok() && Of(*balanced).bytes <= cap)
    return *std::move(balanced);
  // An even share of the cap for each of a rank's stages is exact for one, and cautious for more.
  const std::optional<Partition> shared =
      Minimax(model_.layers(), stages, [&](int stage, Range range) {
        const auto chunks = static_cast<double>(stages_[schedule_.stage_ranks[stage]].size());
        return StageBytes(stage, range) * chunks <= cap ? model_.Seconds(range) : kInfinity;
      });
  return Refine({shared.value_or(leanest), leanest}, kBudget,
                [&](const Partition& partition, const Score&, int64_t& work) {
                  work += work_;
                  Score score = {std::max(0.0, Of(partition).bytes - cap), 0, 0};
                  for (const Range& range : partition) {
                    const double seconds = model_.Seconds(range);
                    score[1] = std::max(score[1], seconds);
                    score[2] += seconds * seconds;
                  }
                  return score;
                });
}

absl::Status OverCap(int64_t cap, int64_t least) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "nothing fits a memory cap of ", base::FormatBytes(cap),
      " per rank: the least that would do is ", base::FormatBytes(least), " (", least, " bytes)"));
}

}  // namespace baton::partition::internal
