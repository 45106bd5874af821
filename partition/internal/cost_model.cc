#include "baton/partition/internal/cost_model.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace baton::partition::internal {
namespace {

// The first stage on each rank that holds a layer of `tie`.
std::vector<int> Holders(const Tie& tie, const Partition& partition,
                         const std::vector<int>& stage_ranks) {
  std::vector<int> stages;
  stages.reserve(tie.layers.size());
  for (const int layer : tie.layers) {
    stages.push_back(static_cast<int>(std::ranges::upper_bound(partition, layer, {}, &Range::end) -
                                      partition.begin()));
  }
  std::ranges::sort(stages, {}, [&](int stage) { return std::pair(stage_ranks[stage], stage); });
  stages.erase(
      std::ranges::unique(stages, {}, [&](int stage) { return stage_ranks[stage]; }).begin(),
      stages.end());
  return stages;
}

double SecondsAt(double bytes_per_second, int64_t bytes) {
  return bytes_per_second > 0 ? static_cast<double>(bytes) / bytes_per_second : 0;
}

}  // namespace

int64_t ToBytes(double bytes) {
  return bytes < 0x1p63 ? static_cast<int64_t>(bytes) : std::numeric_limits<int64_t>::max();
}

absl::Status CheckCovers(const Partition& partition, int layers) {
  int end = 0;
  for (const Range& range : partition) {
    if (range.begin != end || range.end <= end) {
      return absl::InvalidArgumentError(absl::StrCat("the stage [", range.begin, ", ", range.end,
                                                     ") must begin at layer ", end,
                                                     " and hold a layer"));
    }
    end = range.end;
  }
  if (end == layers) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the partition holds ", end, " layers, but the profile has ", layers));
}

CostModel::CostModel(const Profile& profile) : profile_(profile), sums_(1) {
  for (const LayerProfile& layer : profile.layers) {
    LayerProfile sum = sums_.back();
    sum.forward += layer.forward;
    sum.input += layer.input;
    sum.weight += layer.weight;
    sum.update += layer.update;
    sum.activation_bytes += layer.activation_bytes;
    sum.deferred_bytes += layer.deferred_bytes;
    sum.state_bytes += layer.state_bytes;
    sums_.push_back(std::move(sum));
  }
}

double CostModel::StateBytes(Range range) const {
  int64_t bytes = Sum(&LayerProfile::state_bytes, range);
  const auto inside = [&](int layer) { return range.begin <= layer && layer < range.end; };
  for (const Tie& tie : profile_.ties) {
    if (std::ranges::any_of(tie.layers, inside)) bytes += tie.state_bytes;
  }
  return static_cast<double>(bytes);
}

std::vector<StageCost> CostModel::Stages(const Partition& partition,
                                         const std::vector<int>& stage_ranks) const {
  std::vector<StageCost> costs;
  costs.reserve(partition.size());
  for (const Range& range : partition) {
    const int64_t sent = profile_.layers[range.end - 1].output_bytes;
    costs.push_back({
        .forward = Sum(&LayerProfile::forward, range),
        .input = Sum(&LayerProfile::input, range),
        .weight = Sum(&LayerProfile::weight, range),
        .split_overhead = profile_.split_overhead * range.size(),
        .transfer = profile_.transfer_latency + SecondsAt(profile_.transfer_bytes_per_second, sent),
        .activation_bytes = Sum(&LayerProfile::activation_bytes, range),
        .state_bytes = Sum(&LayerProfile::state_bytes, range),
    });
  }
  for (const Tie& tie : profile_.ties) {
    for (const int stage : Holders(tie, partition, stage_ranks))
      costs[stage].state_bytes += tie.state_bytes;
  }
  return costs;
}

double CostModel::TailSeconds(const Partition& partition, const Schedule& schedule) const {
  std::vector<double> updates(schedule.ranks());
  for (int stage = 0; stage < schedule.stages(); ++stage)
    updates[schedule.stage_ranks[stage]] += Sum(&LayerProfile::update, partition[stage]);
  double all_reduces = 0;
  for (const Tie& tie : profile_.ties) {
    const std::vector<int> holders = Holders(tie, partition, schedule.stage_ranks);
    for (const int stage : holders) updates[schedule.stage_ranks[stage]] += tie.update;
    if (holders.size() > 1)
      all_reduces += profile_.transfer_latency +
                     SecondsAt(profile_.all_reduce_bytes_per_second, tie.parameter_bytes);
  }
  return all_reduces + std::ranges::max(updates);
}

absl::StatusOr<Partition> CostModel::ByTime(int stages) const {
  std::vector<double> seconds;
  seconds.reserve(profile_.layers.size());
  for (const LayerProfile& layer : profile_.layers)
    seconds.push_back(layer.forward + layer.input + layer.weight);
  return Balanced(seconds, stages);
}

absl::StatusOr<Partition> CostModel::ByParameters(int stages) const {
  std::vector<int64_t> bytes;
  bytes.reserve(profile_.layers.size());
  for (const LayerProfile& layer : profile_.layers) bytes.push_back(layer.parameter_bytes);
  for (const Tie& tie : profile_.ties) {
    for (const int layer : std::set(tie.layers.begin(), tie.layers.end()))
      bytes[layer] += tie.parameter_bytes;
  }
  return Balanced(bytes, stages);
}

}  // namespace baton::partition::internal
