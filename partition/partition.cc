#include "baton/partition/partition.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ostream>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace baton::partition {
namespace {

absl::Status CheckCounts(int64_t layers, int64_t stages) {
  if (stages < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("a partition needs at least one stage, not ", stages));
  }
  if (layers < stages) {
    return absl::InvalidArgumentError(absl::StrCat("fewer layers (", layers, ") than stages (",
                                                   stages, "): use fewer stages or more layers"));
  }
  if (layers >= std::numeric_limits<int>::max()) {
    return absl::InvalidArgumentError(absl::StrCat("too many layers: ", layers));
  }
  return absl::OkStatus();
}

template <typename Cost>
absl::Status BadCost(size_t layer, Cost cost) {
  return absl::InvalidArgumentError(absl::StrCat("layer ", layer, " has the cost ", cost,
                                                 ": costs must be finite and not negative"));
}

// The algorithm of `Balanced`, in two phases. Cut s is the layer at which stage s begins.
//
// The first phase finds the least bottleneck, the cost of the most expensive stage, by bisection: a
// limit is feasible if filling each stage greedily up to it uses all the layers. Many partitions
// usually meet that limit, so the second phase picks the most even by dynamic programming. For each
// cut in turn, and each place that the cut may take, it keeps the best place of the cut before. The
// partition is then read backward from the last layer.
class Balancer {
 public:
  // `sums[i]` is the cost of the layers before i.
  Balancer(std::vector<int64_t> sums, int stages)
      : sums_(std::move(sums)), layers_(static_cast<int>(sums_.size()) - 1), stages_(stages) {}

  Partition Solve() {
    limit_ = LeastBottleneck();
    // Each cut is sought near a feasible guess. The radius covers every layer of a real model, and
    // bounds the work on huge inputs.
    const std::vector<int> guess = GuessCuts();
    const int radius = layers_ <= 100'000 / stages_ ? layers_ : std::max(2, 20'000 / stages_);
    std::vector<Window> windows(stages_ + 1);
    windows[0].choices.resize(1);
    for (int cut = 1; cut <= stages_; ++cut) {
      const Window& before = windows[cut - 1];
      Window& window = windows[cut];
      window.first = cut == stages_ ? layers_ : std::max(before.first + 1, guess[cut] - radius);
      const int last = std::min({LastEnd(before.last(), limit_), layers_ - (stages_ - cut),
                                 guess[cut] + std::min(radius, layers_ - guess[cut])});
      window.choices.resize(last - window.first + 1);
      Choose(before, {before.first, before.last() + 1}, window, {window.first, last + 1});
    }
    Partition partition(stages_);
    for (int stage = stages_ - 1, end = layers_; stage >= 0; --stage) {
      const Window& window = windows[stage + 1];
      partition[stage] = {window.choices[end - window.first].begin, end};
      end = partition[stage].begin;
    }
    return partition;
  }

 private:
  // The best way to end a stage at some layer.
  struct Choice {
    std::pair<double, int64_t> squares;  // Sums over the stages so far: cost^2, then size^2.
    int begin = -1;
  };

  // The places that one cut may take.
  struct Window {
    int first = 0;
    std::vector<Choice> choices;

    int last() const { return first + static_cast<int>(choices.size()) - 1; }
  };

  // The furthest end of a stage that starts at `begin` and costs at most `limit`. The search widens
  // from a stage of `size` layers: on huge inputs, cache misses take all the time.
  int LastEnd(int begin, int64_t limit, int size = 0) const {
    if (sums_.back() - sums_[begin] <= limit) return layers_;
    const int64_t most = sums_[begin] + limit;
    int64_t low = begin + std::min(size, layers_ - 1 - begin);
    int64_t high = low + 1;
    for (int64_t step = 1; sums_[low] > most; step *= 2) {
      high = std::exchange(low, std::max<int64_t>(begin, low - step));
    }
    for (int64_t step = 1; sums_[high] <= most; step *= 2) {
      low = std::exchange(high, std::min<int64_t>(layers_, high + step));
    }
    const auto past = std::upper_bound(sums_.begin() + low, sums_.begin() + high, most);
    return static_cast<int>(past - sums_.begin()) - 1;
  }

  // The first place whose sum is at least `sum`.
  int FirstAt(int64_t sum) const {
    return static_cast<int>(std::ranges::lower_bound(sums_, sum) - sums_.begin());
  }

  int64_t LeastBottleneck() const {
    int64_t costliest = 0;
    for (int i = 0; i < layers_; ++i) costliest = std::max(costliest, sums_[i + 1] - sums_[i]);
    const int64_t mean = sums_.back() / stages_;
    int64_t low = std::max(costliest, mean);
    // Under this limit every full stage costs more than the mean, so the layers fit.
    int64_t high = mean + std::min(costliest, sums_.back() - mean);
    std::vector<int> sizes(stages_, layers_ / stages_);  // Stage sizes under the last limit tried.
    while (low < high) {
      const int64_t limit = low + (high - low) / 2;
      // Every limit from `fullest` up to, but not including, `next` gives these same stages.
      int64_t fullest = 0;
      int64_t next = high;
      int end = 0;
      for (int stage = 0; stage < stages_ && end < layers_; ++stage) {
        const int begin = std::exchange(end, LastEnd(end, limit, sizes[stage]));
        sizes[stage] = end - begin;
        fullest = std::max(fullest, sums_[end] - sums_[begin]);
        if (end < layers_) next = std::min(next, sums_[end + 1] - sums_[begin]);
      }
      if (end == layers_) {
        high = fullest;
      } else {
        low = next;
      }
    }
    return low;
  }

  // Returns cuts that keep every stage within `limit_`, where each takes about its share of what is
  // left.
  std::vector<int> GuessCuts() const {
    // First, the earliest place for each cut that lets the later stages hold the rest.
    std::vector<int> cuts(stages_ + 1, layers_);
    for (int cut = stages_ - 1; cut >= 0; --cut) cuts[cut] = FirstAt(sums_[cuts[cut + 1]] - limit_);
    for (int cut = 1; cut < stages_; ++cut) {
      const int begin = cuts[cut - 1];
      const int left = stages_ - cut + 1;
      const int64_t share = (sums_.back() - sums_[begin]) / left;
      const int wanted =
          share > 0 ? FirstAt(sums_[begin] + share) : begin + (layers_ - begin) / left;
      cuts[cut] = std::clamp(wanted, std::max(cuts[cut], begin + 1),
                             std::min(LastEnd(begin, limit_), layers_ - (stages_ - cut)));
    }
    return cuts;
  }

  // Fills in the choices of `window` for `ends`, by divide and conquer. Squares are convex, so the
  // best begin never moves back as the end moves on, and the middle end's choice splits `begins`
  // between the two halves.
  void Choose(const Window& before, Range begins, Window& window, Range ends) const {
    if (ends.size() == 0) return;
    const int end = ends.begin + ends.size() / 2;
    Choice& best = window.choices[end - window.first];
    for (int begin = begins.begin; begin < std::min(begins.end, end); ++begin) {
      const int64_t cost = sums_[end] - sums_[begin];
      if (cost > limit_) continue;
      auto squares = before.choices[begin - before.first].squares;
      squares.first = std::fma(static_cast<double>(cost), static_cast<double>(cost), squares.first);
      squares.second += int64_t{end - begin} * (end - begin);
      if (best.begin < 0 || squares < best.squares) best = {squares, begin};
    }
    Choose(before, {begins.begin, best.begin + 1}, window, {ends.begin, end});
    Choose(before, {best.begin, begins.end}, window, {end + 1, ends.end});
  }

  const std::vector<int64_t> sums_;
  const int layers_;
  const int stages_;
  int64_t limit_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Range& range) {
  return out << '[' << range.begin << ", " << range.end << ')';
}

absl::StatusOr<Partition> Uniform(int layers, int stages) {
  ABSL_RETURN_IF_ERROR(CheckCounts(layers, stages));
  std::vector<int> sizes(stages, layers / stages);
  std::fill_n(sizes.rbegin(), layers % stages, layers / stages + 1);
  return FromSizes(sizes, layers);
}

absl::StatusOr<std::vector<int>> StageRanks(int ranks, int chunks, Placement placement) {
  if (ranks < 1 || chunks < 1 || int64_t{ranks} * chunks > (1 << 24)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot place ", chunks, " chunks on each of ", ranks,
                     " ranks: both must be positive, and their product at most 2^24"));
  }
  std::vector<int> stage_ranks;
  for (int round = 0; round < chunks; ++round) {
    const bool backward = placement == Placement::kV && round % 2 == 1;
    for (int i = 0; i < ranks; ++i) stage_ranks.push_back(backward ? ranks - 1 - i : i);
  }
  return stage_ranks;
}

absl::StatusOr<std::vector<std::vector<Range>>> ByRank(const Partition& partition, int ranks,
                                                       Placement placement) {
  const int stages = static_cast<int>(partition.size());
  if (ranks < 1 || stages % ranks != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(stages, " stages cannot be shared evenly by ", ranks, " ranks"));
  }
  ABSL_ASSIGN_OR_RETURN(const auto stage_ranks, StageRanks(ranks, stages / ranks, placement));
  std::vector<std::vector<Range>> parts(ranks);
  for (int stage = 0; stage < stages; ++stage)
    parts[stage_ranks[stage]].push_back(partition[stage]);
  return parts;
}

absl::StatusOr<Partition> Uniform(int layers, int ranks, int chunks, Placement placement) {
  ABSL_ASSIGN_OR_RETURN(const auto stage_ranks, StageRanks(ranks, chunks, placement));
  ABSL_RETURN_IF_ERROR(CheckCounts(layers, std::ssize(stage_ranks)));
  const auto share = [](int total, int parts, int index) {
    return total / parts + (index >= parts - total % parts ? 1 : 0);
  };
  std::vector<int> sizes;
  sizes.reserve(stage_ranks.size());
  for (int stage = 0; stage < ranks * chunks; ++stage) {
    sizes.push_back(share(share(layers, chunks, stage / ranks), ranks, stage_ranks[stage]));
  }
  return FromSizes(sizes, layers);
}

absl::StatusOr<Partition> Balanced(absl::Span<const double> costs, int stages) {
  ABSL_RETURN_IF_ERROR(CheckCounts(std::ssize(costs), stages));
  double total = 0;
  for (size_t i = 0; i < costs.size(); ++i) {
    if (!std::isfinite(costs[i]) || costs[i] < 0) return BadCost(i, costs[i]);
    total += costs[i];
  }
  if (std::isinf(total)) {
    return absl::InvalidArgumentError("the sum of the costs overflows a double: scale them down");
  }
  // Scaling by a power of two is exact. It takes two factors, as one could overflow.
  const int shift = total > 0 ? 61 - std::ilogb(total) : 0;
  const double first = std::ldexp(1.0, shift / 2);
  const double second = std::ldexp(1.0, shift - shift / 2);
  std::vector<int64_t> sums(costs.size() + 1);
  for (size_t i = 0; i < costs.size(); ++i) {
    sums[i + 1] = sums[i] + static_cast<int64_t>(costs[i] * first * second);
  }
  return Balancer(std::move(sums), stages).Solve();
}

absl::StatusOr<Partition> Balanced(absl::Span<const int64_t> costs, int stages) {
  ABSL_RETURN_IF_ERROR(CheckCounts(std::ssize(costs), stages));
  std::vector<int64_t> sums(costs.size() + 1);
  for (size_t i = 0; i < costs.size(); ++i) {
    if (costs[i] < 0) return BadCost(i, costs[i]);
    if (costs[i] > std::numeric_limits<int64_t>::max() - sums[i]) {
      return absl::InvalidArgumentError(
          absl::StrCat("the sum of the costs overflows int64 at layer ", i, ": scale them down"));
    }
    sums[i + 1] = sums[i] + costs[i];
  }
  return Balancer(std::move(sums), stages).Solve();
}

absl::StatusOr<Partition> FromSizes(absl::Span<const int> sizes, int layers) {
  ABSL_RETURN_IF_ERROR(CheckCounts(layers, std::ssize(sizes)));
  int64_t total = 0;
  for (size_t stage = 0; stage < sizes.size(); ++stage) {
    if (sizes[stage] < 1) {
      return absl::InvalidArgumentError(absl::StrCat("stage ", stage, " has ", sizes[stage],
                                                     " layers: every stage needs at least one"));
    }
    total += sizes[stage];
  }
  if (total != layers) {
    return absl::InvalidArgumentError(
        absl::StrCat("the stages' sizes add up to ", total, ", but there are ", layers, " layers"));
  }
  Partition partition;
  int begin = 0;
  for (const int size : sizes) {
    partition.push_back({begin, begin + size});
    begin += size;
  }
  return partition;
}

absl::StatusOr<Partition> AtMarks(absl::Span<const int> marks, int layers) {
  ABSL_RETURN_IF_ERROR(CheckCounts(layers, 1));
  if (!marks.empty() && marks.front() == 0) marks.remove_prefix(1);
  Partition partition = {{0, layers}};
  for (const int mark : marks) {
    if (mark <= partition.back().begin || mark >= layers) {
      return absl::InvalidArgumentError(
          absl::StrCat("the split mark at layer ", mark,
                       " leaves a stage empty: marks must increase and stay below ", layers));
    }
    partition.back().end = mark;
    partition.push_back({mark, layers});
  }
  return partition;
}

}  // namespace baton::partition
