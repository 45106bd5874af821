#include "baton/partition/internal/refine.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <limits>
#include <utility>
#include <vector>

namespace baton::partition::internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Score kWorst = {kInfinity, kInfinity, kInfinity};

struct Best {
  Partition partition;
  Score score = kWorst;

  bool Offer(const Partition& other, Scorer scorer, int64_t& work) {
    const Score other_score = scorer(other, score, work);
    if (!partition.empty() && !(other_score < score)) return false;
    partition = other;
    score = other_score;
    return true;
  }
};

double CountPartitions(int layers, int stages) {
  double count = 1;
  for (int i = 1; i < stages; ++i) count = count * (layers - stages + i) / i;
  return count;
}

void TryAll(int layers, int stages, Scorer scorer, Best& best) {
  Partition partition(stages);
  partition[0].end = 1;
  int64_t work = 0;
  for (int moved = 0; moved >= 0;) {
    for (int stage = moved + 1; stage < stages; ++stage)
      partition[stage] = {partition[stage - 1].end, partition[stage - 1].end + 1};
    partition.back().end = layers;
    best.Offer(partition, scorer, work);
    // As an odometer: advance the last cut that has room, and pack the later ones behind it.
    for (moved = stages - 2; moved >= 0 && partition[moved + 1].size() == 1;) --moved;
    if (moved >= 0) ++partition[moved].end;
  }
}

// Makes stage `from` a layer shorter and stage `to` a layer longer. Those between them slide.
Partition Move(Partition partition, int from, int to) {
  for (int stage = std::min(from, to); stage < std::max(from, to); ++stage) {
    partition[stage + 1].begin = partition[stage].end += from < to ? -1 : 1;
  }
  return partition;
}

// Moves single layers between stages for as long as that improves the score and `budget` lasts. It
// tries near stages first, and repeats each distance until it gains nothing.
void Descend(int64_t budget, Scorer scorer, Best& best) {
  const int stages = static_cast<int>(best.partition.size());
  int64_t work = 0;
  for (int distance = 1, fruitless = 0; fruitless < stages - 1;) {
    bool gained = false;
    for (int low = 0, high = distance; high < stages; ++low, ++high) {
      for (const auto& [from, to] : {std::pair(low, high), std::pair(high, low)}) {
        if (++work > budget) return;
        if (best.partition[from].size() > 1)
          gained |= best.Offer(Move(best.partition, from, to), scorer, work);
      }
    }
    fruitless = gained ? 0 : fruitless + 1;
    if (!gained) distance = distance % (stages - 1) + 1;
  }
}

}  // namespace

Partition Refine(const std::vector<Partition>& seeds, int64_t budget, Scorer scorer) {
  const int stages = static_cast<int>(seeds.front().size());
  const int layers = seeds.front().back().end;
  std::vector<Best> starts;
  int64_t costliest = 1;
  for (const Partition& seed : seeds) {
    if (std::ranges::find(starts, seed, &Best::partition) != starts.end()) continue;
    int64_t work = 0;
    starts.emplace_back().Offer(seed, scorer, work);
    costliest = std::max(costliest, work);
  }
  if (CountPartitions(layers, stages) * static_cast<double>(costliest) <=
      static_cast<double>(budget)) {
    TryAll(layers, stages, scorer, *std::ranges::min_element(starts, {}, &Best::score));
  } else {
    for (Best& start : starts) Descend(budget / std::ssize(starts), scorer, start);
  }
  return std::ranges::min_element(starts, {}, &Best::score)->partition;
}

}  // namespace baton::partition::internal
