// How much of a profile's parameters trains, and how much is frozen.
#ifndef BATON_DIST_LAYOUT_PARAMETER_BYTES_H_
#define BATON_DIST_LAYOUT_PARAMETER_BYTES_H_

#include <vector>

#include "baton/partition/profile.h"

namespace baton::dist::internal {

struct ParameterBytes {
  // Of a layer's own parameters, or of a tie. As `ProfileLayers` counts them, a frozen parameter is
  // its whole state, and a trained one is a quarter of it.
  template <typename Holder>
  static ParameterBytes Of(const Holder& holder) {
    return {static_cast<double>(holder.parameter_bytes),
            static_cast<double>(holder.state_bytes - holder.parameter_bytes) / 3};
  }

  double all = 0;
  double trained = 0;
};

// For each layer, with the tied parameters that it uses.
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
