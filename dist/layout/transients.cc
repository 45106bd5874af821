#include "baton/dist/layout/transients.h"

#include <algorithm>
#include <vector>

#include "baton/dist/layout/parameter_bytes.h"

namespace baton::dist::internal {
namespace {

using partition::LayerProfile;
using partition::Profile;

double GatheredBytes(const Profile& profile, const Replicas& replicas) {
  if (replicas.zero < Zero::kGradients || replicas.count == 1) return 0;
  const std::vector<ParameterBytes> used = UsedBytes(profile);
  // A reduce-scatter on a CPU also holds the terms that it receives.
  const double reducing = replicas.overlaps ? 1 : 2 - 1.0 / replicas.count;
  double tied = 0;
  for (const partition::Tie& tie : profile.ties) tied += ParameterBytes::Of(tie).trained;
  const auto own = [&](int64_t layer) {
    return layer < std::ssize(used) ? ParameterBytes::Of(profile.layers[layer]).trained : 0;
  };
  // Backward holds a layer's gradient, the gradient of the layer that ran before it, which is being
  // reduced, and the tied gradients. With sharded parameters it also holds the whole parameters of
  // that layer and of the next one to run.
  double most = reducing * (own(0) + tied);
  for (int64_t layer = 0; layer < std::ssize(used); ++layer) {
    const double parameters = used[layer].all + (layer > 0 ? used[layer - 1].all : 0);
    most = std::max(most, own(layer) + reducing * own(layer + 1) + tied +
                              (replicas.zero == Zero::kParameters ? parameters : 0));
  }
  // These tensors come and go among the activations, which fragments memory.
  return 1.25 * most;
}

double FactoryBytes(const ParameterBytes& used, const Building& building) {
  if (!building.on_cpu) return used.all;
  const double wide = building.narrows ? 2 * (used.all - used.trained) * building.tensor : 0;
  return used.all * building.tensor + std::max(wide, building.tensor > 1 ? used.all : 0);
}

}  // namespace

double PassBytes(const Profile& profile, const Replicas& replicas) {
  const auto workspace = &LayerProfile::workspace_bytes;
  return static_cast<double>(std::ranges::max(profile.layers, {}, workspace).*workspace) +
         GatheredBytes(profile, replicas);
}

double MessageBytes(const Profile& profile, int64_t microbatches, bool on_cpu) {
  // The mailbox keeps about this many of its latest messages over Gloo, and one a peer over NCCL.
  constexpr int64_t kKeptOverGloo = 4;
  const auto output = &LayerProfile::output_bytes;
  return static_cast<double>(std::ranges::max(profile.layers, {}, output).*output) *
         static_cast<double>(2 + (on_cpu ? std::min(2 * microbatches, kKeptOverGloo) : 2));
}

Profile WithHoles(Profile profile) {
  for (LayerProfile& layer : profile.layers) layer.deferred_bytes += layer.activation_bytes / 4;
  return profile;
}

double BuildingBytes(const Profile& profile, const Building& building, const Replicas& replicas,
                     const std::vector<partition::Partition>& by_rank) {
  const std::vector<ParameterBytes> used = UsedBytes(profile);
  const double share = replicas.zero == Zero::kParameters ? 1.0 / replicas.count : 1;
  double most = 0;
  for (const partition::Partition& stages : by_rank) {
    double built = 0;
    double tied = 0;  // Tied parameters stay unsharded until the last layer is built.
    for (const auto [begin, end] : stages) {
      for (int i = begin; i < end; ++i) {
        const double own = ParameterBytes::Of(profile.layers[i]).all;
        // Without an earlier copy of what it is tied to, a layer may need one made.
        const double partners = std::max(tied, i > 0 ? used[i].all - own : 0);
        most = std::max(most, built + partners + FactoryBytes(used[i], building));
        built += own * share;
        tied += used[i].all - own;
      }
    }
  }
  return most;
}

double TimingBytes(const Profile& profile, const Building& building) {
  const std::vector<ParameterBytes> used = UsedBytes(profile);
  double most = 0;
  for (size_t i = 0; i < used.size(); ++i) {
    const LayerProfile& layer = profile.layers[i];
    const double tied = used[i].all - ParameterBytes::Of(layer).all;
    const auto passing = static_cast<double>(layer.activation_bytes + layer.workspace_bytes);
    most = std::max(
        {most, tied + FactoryBytes(used[i], building), used[i].all + used[i].trained + passing});
  }
  return most;
}

}  // namespace baton::dist::internal
