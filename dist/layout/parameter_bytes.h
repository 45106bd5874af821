// How much of a profile's parameters trains, and how much is frozen.
#ifndef BATON_DIST_LAYOUT_PARAMETER_BYTES_H_
#define BATON_DIST_LAYOUT_PARAMETER_BYTES_H_

#include <vector>

#include "baton/partition/profile.h"

namespace baton::dist::internal {

struct ParameterBytes {
  // Counts a layer's own parameters, or a tie's. `ProfileLayers` gives a frozen parameter a state
  // of its own size and a trained one four times that, so the excess is three times the trained
  // bytes.
  template <typename Holder>
  static ParameterBytes Of(const Holder& holder) {
    return {static_cast<double>(holder.parameter_bytes),
            static_cast<double>(holder.state_bytes - holder.parameter_bytes) / 3};
  }

  double all = 0;
  double trained = 0;
};

// Returns the bytes of each layer's parameters, including the tied ones that it uses.
inline std::vector<ParameterBytes> UsedBytes(const partition::Profile& profile) {
  std::vector<ParameterBytes> used;
  used.reserve(profile.layers.size());
  for (const auto& layer : profile.layers) used.push_back(ParameterBytes::Of(layer));
  for (const partition::Tie& tie : profile.ties) {
    for (const int layer : tie.layers) {
      used[layer].all += ParameterBytes::Of(tie).all;
      used[layer].trained += ParameterBytes::Of(tie).trained;
    }
  }
  return used;
}

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_PARAMETER_BYTES_H_
