#include "baton/dist/pipeline/profile.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "baton/dist/pipeline/internal/probe.h"

namespace baton::dist {
namespace {

using checkpoint::Mode;
using internal::Probe;

// An update's cost in passes of `TimeStreaming`, which reads or writes each element three times.
// Adam does so seven times, and the gradient norm once.
constexpr double kUpdatePasses = 8.0 / 3;
// For a layer slower than this, the overhead of split backward is too small a part of its time to
// be worth measuring.
constexpr double kCheapSeconds = 0.1;

// Adds a parameter's bytes and update time to `into`, which is a layer's profile or a tie's.
template <typename Costs>
void AddParameter(const Probe& probe, const at::Tensor& parameter, Costs& into) {
  const auto bytes = static_cast<int64_t>(parameter.nbytes());
  into.parameter_bytes += bytes;
  into.state_bytes += parameter.requires_grad() ? 4 * bytes : bytes;
  into.update += kUpdatePasses * probe.TimeStreaming(parameter);
}

// Returns the shortest time of a few calls, in seconds.
absl::StatusOr<double> Time(c10::Device device, absl::FunctionRef<absl::Status()> call) {
  double least = INFINITY;
  for (int trial = 0; trial < 4; ++trial) {
    const absl::Time start = absl::Now();
    ABSL_RETURN_IF_ERROR(call());
    internal::DeviceClock(device);
    least = std::min(least, absl::ToDoubleSeconds(absl::Now() - start));
  }
  return least;
}

}  // namespace

absl::StatusOr<partition::Profile> ProfileLayers(const module::Layers& layers,
                                                 const LossFunction& loss,
                                                 const module::Values& microbatch,
                                                 const ProfileOptions& options) {
  internal::ProfileSeries series;
  return internal::ProfileLayers(layers, loss, microbatch, options, series);
}

absl::StatusOr<partition::Profile> internal::ProfileLayers(const module::Layers& layers,
                                                           const LossFunction& loss,
                                                           const module::Values& microbatch,
                                                           const ProfileOptions& options,
                                                           ProfileSeries& series) {
  partition::Profile profile;
  profile.layers.resize(layers.size());
  std::map<std::string, size_t> tie_of;
  for (const auto& names : layers.ties()) {
    std::set<int> users;
    for (const std::string& name : names) users.insert(layers.LayerOf(name));
    tie_of[names.front()] = profile.ties.size();
    profile.ties.push_back({.layers = {users.begin(), users.end()}});
  }
  std::vector<double> overheads;
  const auto measure = [&](int layer, Probe& probe) {
    const Probe::Trial split = probe.Measure(options.mode, /*split=*/true, series.gauge);
    if (split.forward + split.input + split.weight < kCheapSeconds) {
      overheads.push_back(split.input + split.weight - probe.Measure(options.mode, false).input);
    }
    partition::LayerProfile& own = profile.layers[layer];
    own = {.name = layers.name(layer),
           .forward = split.forward,
           .input = split.input,
           .weight = split.weight,
           .activation_bytes = split.saved_bytes,
           .output_bytes = probe.output_bytes()};
    own.deferred_bytes = std::max<int64_t>(split.bytes_after_input - split.saved_bytes, 0);
    own.workspace_bytes = std::max<int64_t>(split.peak_bytes - split.saved_bytes, 0);
    for (const auto& item : probe.stack().parameters()) {
      const auto tie = tie_of.find(item.key());
      if (tie == tie_of.end()) {
        AddParameter(probe, item.value(), own);
      } else if (profile.ties[tie->second].parameter_bytes == 0) {
        AddParameter(probe, item.value(), profile.ties[tie->second]);
      }
    }
  };
  const auto copy = [&](int layer, int like) {
    profile.layers[layer] = profile.layers[like];
    profile.layers[layer].name = layers.name(layer);
  };
  ABSL_RETURN_IF_ERROR(Probe::ForEach(layers, loss, microbatch, options.device, options.autocast,
                                      series.twins, measure, copy));
  std::ranges::sort(overheads);
  if (!overheads.empty()) profile.split_overhead = std::max(overheads[overheads.size() / 2], 0.0);
  return profile;
}

absl::StatusOr<std::vector<checkpoint::LayerCosts>> ProfileRecomputation(
    const module::Layers& layers, const LossFunction& loss, const module::Values& microbatch,
    const ProfileOptions& options) {
  internal::ProfileSeries series;
  return internal::ProfileRecomputation(layers, loss, microbatch, options, series);
}

absl::StatusOr<std::vector<checkpoint::LayerCosts>> internal::ProfileRecomputation(
    const module::Layers& layers, const LossFunction& loss, const module::Values& microbatch,
    const ProfileOptions& options, ProfileSeries& series) {
  std::vector<checkpoint::LayerCosts> costs(layers.size());
  const auto measure = [&](int layer, Probe& probe) {
    const Probe::Trial keep = probe.Measure(Mode::kNone, /*split=*/false);
    costs[layer].name = layers.name(layer);
    costs[layer].none.bytes = keep.saved_bytes;
    for (const Mode mode : {Mode::kSelective, Mode::kFull}) {
      const Probe::Trial trial = probe.Measure(mode, /*split=*/false);
      // Noise must not make recomputing look free.
      const double added = trial.forward + trial.input - keep.forward - keep.input;
      costs[layer][mode] = {std::max(added, keep.forward / 50), trial.saved_bytes};
    }
  };
  const auto copy = [&](int layer, int like) {
    costs[layer] = costs[like];
    costs[layer].name = layers.name(layer);
  };
  ABSL_RETURN_IF_ERROR(Probe::ForEach(layers, loss, microbatch, options.device, options.autocast,
                                      series.twins, measure, copy));
  return costs;
}

void internal::AdvanceProfilingClock(double seconds) { ClockOffset() += seconds; }

absl::Status ProfileLink(const Group& group, c10::Device device, partition::Profile& profile) {
  if (group.size() == 1) return absl::OkStatus();
  std::vector<double> figures(3);
  if (group.rank() < 2) {
    ABSL_ASSIGN_OR_RETURN(const Group pair, group.Subgroup({0, 1}));
    const auto there_and_back = [&](const at::Tensor& tensor) {
      return Time(device, [&]() -> absl::Status {
        ABSL_RETURN_IF_ERROR(pair.rank() == 0 ? pair.Send(tensor, 1) : pair.Receive(tensor, 0));
        return pair.rank() == 0 ? pair.Receive(tensor, 1) : pair.Send(tensor, 0);
      });
    };
    // Between GPUs, 4 MiB would take little more than the latency.
    const at::Tensor large = at::zeros(device.is_cuda() ? 1 << 24 : 1 << 20, device);
    const auto bytes = static_cast<double>(large.nbytes());
    // A message is an envelope and then its tensors, so its latency is that of a round trip.
    ABSL_ASSIGN_OR_RETURN(const double latency, there_and_back(at::zeros(1, device)));
    ABSL_ASSIGN_OR_RETURN(const double transfer, there_and_back(large));
    ABSL_ASSIGN_OR_RETURN(const double reduce, Time(device, [&] { return pair.AllReduce(large); }));
    figures = {latency, 2 * bytes / transfer, bytes / reduce};
  }
  const at::Tensor shared = at::tensor(figures);
  ABSL_RETURN_IF_ERROR(group.Broadcast(shared, 0));
  profile.transfer_latency = shared[0].item<double>();
  profile.transfer_bytes_per_second = shared[1].item<double>();
  profile.all_reduce_bytes_per_second = shared[2].item<double>();
  return absl::OkStatus();
}

}  // namespace baton::dist
