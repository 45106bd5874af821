// Timing a model's layers, one at a time, so that no rank ever holds them all.
#ifndef BATON_DIST_PIPELINE_PROFILE_H_
#define BATON_DIST_PIPELINE_PROFILE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/dist/world.h"
#include "baton/module/layers.h"

namespace baton::dist {

// The seconds that each layer's forward and backward passes take on `microbatch`, averaged over the
// ranks. The last layer's include the loss.
absl::StatusOr<std::vector<double>> TimeLayers(const World& world, const module::Layers& layers,
                                               const LossFunction& loss,
                                               const module::Values& microbatch);

}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_PROFILE_H_
