#include "baton/checkpoint/planner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/units.h"

namespace baton::checkpoint {
namespace {

constexpr size_t kMostPartialPlans = 4096;
constexpr size_t kMostCeilings = 65;  // Zero, and two for each of 32 sizes of layer.

std::string Describe(const std::vector<LayerCosts>& layers, size_t index) {
  const std::string& name = layers[index].name;
  return name.empty() ? absl::StrCat("layer ", index) : absl::StrCat("layer '", name, "'");
}

absl::Status Validate(const std::vector<LayerCosts>& layers) {
  double most_bytes = 0;
  double most_seconds = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerCosts& layer = layers[i];
    const auto invalid = [&](const auto&... parts) {
      return absl::InvalidArgumentError(absl::StrCat(Describe(layers, i), ": ", parts...));
    };
    if (layer.awaiting_weights < 0 || layer.in_flight < layer.awaiting_weights) {
      return invalid("expected 0 <= awaiting_weights <= in_flight, but they are ",
                     layer.awaiting_weights, " and ", layer.in_flight);
    }
    for (const Mode mode : kModes) {
      const Cost& cost = layer[mode];
      if (!std::isfinite(cost.seconds) || cost.seconds < 0 || cost.bytes < 0) {
        return invalid("costs must be finite and not negative, but ", ToString(mode), " takes ",
                       cost.seconds, " seconds and ", cost.bytes, " bytes");
      }
      most_bytes += static_cast<double>(cost.bytes) * (layer.in_flight + 1.0);
      most_seconds += cost.seconds;
    }
    if (most_bytes >= 9e18) return invalid("the bytes up to here add up past int64");
    if (!std::isfinite(most_seconds)) return invalid("the seconds up to here overflow");
  }
  return absl::OkStatus();
}

// The bytes that `layer` holds in `mode` for all of its microbatches in flight.
int64_t Held(const LayerCosts& layer, Mode mode) {
  const int64_t bytes = layer[mode].bytes;
  return (layer.in_flight - layer.awaiting_weights) * bytes +
         layer.awaiting_weights * std::max(bytes, layer.none.bytes);
}

// The extra bytes while `layer` is being recomputed. What it kept and what it brings back then
// exist together, and `Held` has counted one of the two.
int64_t Transient(const LayerCosts& layer, Mode mode) {
  if (mode == Mode::kNone || layer.in_flight == 0) return 0;
  return layer.awaiting_weights > 0 ? std::min(layer[mode].bytes, layer.none.bytes)
                                    : layer.none.bytes;
}

Plan Evaluate(const std::vector<LayerCosts>& layers, std::vector<Mode> modes) {
  Plan plan{.modes = std::move(modes)};
  int64_t transient = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    plan.seconds += layers[i][plan.modes[i]].seconds;
    plan.peak_bytes += Held(layers[i], plan.modes[i]);
    transient = std::max(transient, Transient(layers[i], plan.modes[i]));
  }
  plan.peak_bytes += transient;
  return plan;
}

// Returns the values that a plan's largest transient can take, in increasing order.
std::vector<int64_t> Ceilings(const std::vector<LayerCosts>& layers) {
  std::set<int64_t> ceilings = {0};
  for (const LayerCosts& layer : layers) {
    for (const Mode mode : kModes) ceilings.insert(Transient(layer, mode));
  }
  return {ceilings.begin(), ceilings.end()};
}

int64_t LeastHeld(const LayerCosts& layer, int64_t ceiling) {
  int64_t least = Held(layer, Mode::kNone);
  for (const Mode mode : kModes) {
    if (Transient(layer, mode) <= ceiling) least = std::min(least, Held(layer, mode));
  }
  return least;
}

struct Smallest {
  int64_t bytes = std::numeric_limits<int64_t>::max();
  int64_t ceiling = 0;
};

Smallest FindSmallest(const std::vector<LayerCosts>& layers) {
  Smallest smallest;
  for (const int64_t ceiling : Ceilings(layers)) {
    int64_t bytes = ceiling;
    for (const LayerCosts& layer : layers) bytes += LeastHeld(layer, ceiling);
    if (bytes < smallest.bytes) smallest = {bytes, ceiling};
  }
  return smallest;
}

// Leaves at most `most` items, evenly spaced, the first and the last among them.
template <typename T>
void Thin(std::vector<T>& items, size_t most) {
  if (items.size() <= most) return;
  for (size_t i = 0; i < most; ++i) items[i] = items[i * (items.size() - 1) / (most - 1)];
  items.resize(most);
}

// A partial plan: the modes of the layers up to some layer, as the last mode and the index of the
// partial plan before it.
struct Partial {
  int64_t bytes = 0;
  double seconds = 0;
  int previous = 0;
  Mode mode = Mode::kNone;
};

// Returns the partial plans one layer longer that hold at most `room`, and that no other beats in
// both bytes and time. Bytes rise and seconds fall along both `before` and the result.
std::vector<Partial> Extend(const std::vector<Partial>& before, const LayerCosts& layer,
                            int64_t ceiling, int64_t room) {
  std::vector<Partial> all;
  for (const Mode mode : kModes) {
    if (Transient(layer, mode) > ceiling) continue;
    const auto sorted = std::ssize(all);
    for (int i = 0; i < std::ssize(before); ++i) {
      const int64_t bytes = before[i].bytes + Held(layer, mode);
      if (bytes <= room) all.push_back({bytes, before[i].seconds + layer[mode].seconds, i, mode});
    }
    std::inplace_merge(all.begin(), all.begin() + sorted, all.end(), [](auto& a, auto& b) {
      return std::tie(a.bytes, a.seconds) < std::tie(b.bytes, b.seconds);
    });
  }
  std::vector<Partial> front;
  for (const Partial& partial : all) {
    if (front.empty() || partial.seconds < front.back().seconds) front.push_back(partial);
  }
  Thin(front, kMostPartialPlans);
  return front;
}

// Returns the fastest plan within `budget` in which no transient exceeds `ceiling`, if any.
std::optional<Plan> Fastest(const std::vector<LayerCosts>& layers, int64_t ceiling,
                            int64_t budget) {
  int64_t room = budget - ceiling;  // Less the least that the layers still to come need.
  for (const LayerCosts& layer : layers) room -= LeastHeld(layer, ceiling);
  if (room < 0) return std::nullopt;
  std::vector<std::vector<Partial>> fronts = {{Partial{}}};
  for (const LayerCosts& layer : layers) {
    room += LeastHeld(layer, ceiling);
    fronts.push_back(Extend(fronts.back(), layer, ceiling, room));
  }
  std::vector<Mode> modes(layers.size());
  size_t at = fronts.back().size() - 1;
  for (size_t i = layers.size(); i > 0; --i) {
    modes[i - 1] = fronts[i][at].mode;
    at = fronts[i][at].previous;
  }
  return Evaluate(layers, std::move(modes));
}

absl::Status NothingFits(const std::vector<LayerCosts>& layers, int64_t budget,
                         const Smallest& smallest) {
  std::string message =
      absl::StrCat("no recomputation plan fits a budget of ",
                   budget < 0 ? absl::StrCat(budget, " B") : base::FormatBytes(budget),
                   "; the least that does is ", smallest.bytes, " bytes (",
                   base::FormatBytes(smallest.bytes), ")");
  const auto largest = std::ranges::max_element(
      layers, {}, [&](const LayerCosts& layer) { return LeastHeld(layer, smallest.ceiling); });
  if (largest != layers.end()) {
    absl::StrAppend(&message, ", of which ", Describe(layers, largest - layers.begin()),
                    " holds the most, ", base::FormatBytes(LeastHeld(*largest, smallest.ceiling)),
                    ". Raise the budget, or use smaller microbatches");
  }
  return absl::ResourceExhaustedError(message);
}

}  // namespace

// A plan's peak is the sum of what its layers hold, plus the largest transient, since only one
// layer is recomputed at a time. That maximum couples the layers, so the planner tries each value
// that it can take as a ceiling. Under one ceiling the layers are independent, and the problem is a
// multiple-choice knapsack. `Fastest` solves it by dynamic programming: it adds one layer at a
// time, and keeps only the Pareto front of partial plans in bytes and seconds. The ceiling that
// allows the least memory is always tried, so thinning never loses the only plan that fits.
absl::StatusOr<Plan> PlanRecomputation(const std::vector<LayerCosts>& layers,
                                       int64_t memory_budget) {
  ABSL_RETURN_IF_ERROR(Validate(layers));
  const Smallest smallest = FindSmallest(layers);
  if (memory_budget < smallest.bytes) return NothingFits(layers, memory_budget, smallest);

  Plan best = *Fastest(layers, smallest.ceiling, memory_budget);
  std::vector<int64_t> ceilings = Ceilings(layers);
  Thin(ceilings, kMostCeilings);
  for (const int64_t ceiling : ceilings) {
    if (ceiling == smallest.ceiling) continue;
    std::optional<Plan> plan = Fastest(layers, ceiling, memory_budget);
    if (plan &&
        std::tie(plan->seconds, plan->peak_bytes) < std::tie(best.seconds, best.peak_bytes)) {
      best = *std::move(plan);
    }
  }
  return best;
}

absl::StatusOr<Plan> EvaluatePlan(const std::vector<LayerCosts>& layers, std::vector<Mode> modes) {
  ABSL_RETURN_IF_ERROR(Validate(layers));
  if (modes.size() != layers.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("got ", modes.size(), " modes for ", layers.size(), " layers"));
  }
  return Evaluate(layers, std::move(modes));
}

absl::StatusOr<int64_t> LeastBudget(const std::vector<LayerCosts>& layers) {
  ABSL_RETURN_IF_ERROR(Validate(layers));
  return FindSmallest(layers).bytes;
}

}  // namespace baton::checkpoint
