#include "baton/dist/layout/zero.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace baton::dist::internal {
namespace {

using partition::LayerProfile;
using partition::Profile;
using partition::Tie;

// Of a layer's own parameters, or of a tied one.
struct Bytes {
  // A frozen parameter is its whole state, and a trained one is a quarter of it.
  template <typename Holder>
  static Bytes Of(const Holder& holder) {
    return {static_cast<double>(holder.parameter_bytes),
            static_cast<double>(holder.state_bytes - holder.parameter_bytes) / 3};
  }

  double all = 0;
  double trained = 0;
};

// With the tied parameters that each layer uses.
std::vector<Bytes> UsedBytes(const Profile& profile) {
  std::vector<Bytes> used;
  used.reserve(profile.layers.size());
  for (const LayerProfile& layer : profile.layers) used.push_back(Bytes::Of(layer));
  for (const Tie& tie : profile.ties) {
    for (const int layer : tie.layers) {
      used[layer].all += Bytes::Of(tie).all;
      used[layer].trained += Bytes::Of(tie).trained;
    }
  }
  return used;
}

double AllReduce(double bytes, const Replicas& replicas) {
  return bytes > 0 ? replicas.link.AllReduceSeconds(bytes, replicas.count) : 0;
}

// Returns the seconds of the collectives that come once in a step.
template <typename Holder>
double DivideState(Holder& holder, const Replicas& replicas) {
  const auto [all, trained] = Bytes::Of(holder);
  const auto share = [&](Zero from) { return replicas.zero >= from ? 1.0 / replicas.count : 1; };
  holder.state_bytes =
      std::llround(all * share(Zero::kParameters) +
                   trained * (1 + replicas.extra_copies) * share(Zero::kGradients) +
                   trained * 2 * share(Zero::kOptimizer));
  holder.update *= share(Zero::kOptimizer);
  // In halves of an all-reduce: one of the gradients, and a gather of the updated parameters.
  constexpr std::array<int, 4> kHalves = {2, 3, 1, 0};
  return kHalves.at(static_cast<size_t>(replicas.zero)) * AllReduce(trained, replicas) / 2;
}

}  // namespace

std::optional<Zero> ParseZero(std::string_view name) {
  const auto index = std::ranges::find(kZeroNames, name) - kZeroNames.begin();
  return index < std::ssize(kZeroNames) ? std::optional(static_cast<Zero>(index)) : std::nullopt;
}

Profile AmongReplicas(Profile profile, const Replicas& replicas) {
  const auto exposed = [&](double transfer, double computing) {
    return replicas.overlaps ? std::max(transfer - computing, 0.0) : transfer;
  };
  const std::vector<Bytes> used = UsedBytes(profile);
  for (size_t i = 0; i < used.size(); ++i) {
    LayerProfile& layer = profile.layers[i];
    const double backward = layer.input + layer.weight;
    const double gather =
        replicas.zero == Zero::kParameters ? AllReduce(used[i].all, replicas) / 2 : 0;
    const double scatter =
        replicas.zero >= Zero::kGradients ? AllReduce(Bytes::Of(layer).trained, replicas) / 2 : 0;
    layer.forward += exposed(gather, layer.forward);
    layer.weight += exposed(gather + scatter, backward);
    const double once = DivideState(layer, replicas);
    layer.update += exposed(once, backward);
  }
  for (Tie& tie : profile.ties) {
    // A tied gradient is complete only after its first layer, when nothing is left to overlap.
    const bool scattered = replicas.zero >= Zero::kGradients;
    profile.layers[std::ranges::min(tie.layers)].weight +=
        scattered ? AllReduce(Bytes::Of(tie).trained, replicas) / 2 : 0;
    const double once = DivideState(tie, replicas);
    tie.update += once;
    if (scattered) tie.parameter_bytes /= replicas.count;  // What its stages sum.
  }
  return profile;
}

int64_t GatheredBytes(const Profile& profile, const Replicas& replicas) {
  if (replicas.zero < Zero::kGradients || replicas.count == 1) return 0;
  const std::vector<Bytes> used = UsedBytes(profile);
  // A reduce-scatter on a CPU also holds the terms that it receives.
  const double reducing = replicas.overlaps ? 1 : 2 - 1.0 / replicas.count;
  double tied = 0;
  for (const Tie& tie : profile.ties) tied += Bytes::Of(tie).trained;
  const auto own = [&](int64_t layer) {
    return layer < std::ssize(used) ? Bytes::Of(profile.layers[layer]).trained : 0;
  };
  // Backward holds a layer's gradient, the one before it in time, which is being reduced, and the
  // tied ones. With sharded parameters it also holds that layer and the next to run.
  double most = reducing * (own(0) + tied);
  for (int64_t layer = 0; layer < std::ssize(used); ++layer) {
    const double parameters = used[layer].all + (layer > 0 ? used[layer - 1].all : 0);
    most = std::max(most, own(layer) + reducing * own(layer + 1) + tied +
                              (replicas.zero == Zero::kParameters ? parameters : 0));
  }
  return std::llround(most);
}

}  // namespace baton::dist::internal
