#include "baton/dist/layout/zero.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "baton/dist/layout/parameter_bytes.h"

namespace baton::dist::internal {
namespace {

using partition::LayerProfile;
using partition::Profile;
using partition::Tie;

double AllReduce(double bytes, const Replicas& replicas) {
  return bytes > 0 ? replicas.link.AllReduceSeconds(bytes, replicas.count) : 0;
}

// Reduces the state and the update of a layer or a tie to one replica's share. Returns the seconds
// of the collectives that come once in a step.
template <typename Holder>
double DivideState(Holder& holder, const Replicas& replicas) {
  const auto [all, trained] = ParameterBytes::Of(holder);
  const auto share = [&](Zero from) { return replicas.zero >= from ? 1.0 / replicas.count : 1; };
  holder.state_bytes =
      std::llround(all * share(Zero::kParameters) +
                   trained * (1 + replicas.extra_copies) * share(Zero::kGradients) +
                   trained * 2 * share(Zero::kOptimizer));
  holder.update *= share(Zero::kOptimizer);
  // For each stage of ZeRO, those collectives in halves of an all-reduce. All-reducing the
  // gradients counts two, and gathering the updated parameters one.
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
  const std::vector<ParameterBytes> used = UsedBytes(profile);
  for (size_t i = 0; i < used.size(); ++i) {
    LayerProfile& layer = profile.layers[i];
    const double backward = layer.input + layer.weight;
    const double gather =
        replicas.zero == Zero::kParameters ? AllReduce(used[i].all, replicas) / 2 : 0;
    const double scatter = replicas.zero >= Zero::kGradients
                               ? AllReduce(ParameterBytes::Of(layer).trained, replicas) / 2
                               : 0;
    layer.forward += exposed(gather, layer.forward);
    layer.weight += exposed(gather + scatter, backward);
    const double once = DivideState(layer, replicas);
    layer.update += exposed(once, backward);
  }
  for (Tie& tie : profile.ties) {
    // A tied gradient is complete only after its first layer, when nothing is left to overlap.
    const bool scattered = replicas.zero >= Zero::kGradients;
    profile.layers[std::ranges::min(tie.layers)].weight +=
        scattered ? AllReduce(ParameterBytes::Of(tie).trained, replicas) / 2 : 0;
    const double once = DivideState(tie, replicas);
    tie.update += once;
    if (scattered) tie.parameter_bytes /= replicas.count;  // Its stages sum only their rows.
  }
  return profile;
}

}  // namespace baton::dist::internal
