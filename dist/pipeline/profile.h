// Measuring what the planners need of a model. One layer is built at a time, so that the process
// never holds them all.
//
//   ABSL_ASSIGN_OR_RETURN(auto profile, dist::ProfileLayers(layers, loss, microbatch));
//   auto plan = partition::MakePlan(profile, {.ranks = 4, .microbatches = 16});
#ifndef BATON_DIST_PIPELINE_PROFILE_H_
#define BATON_DIST_PIPELINE_PROFILE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/checkpoint/mode.h"
#include "baton/checkpoint/planner.h"
#include "baton/dist/group.h"
#include "baton/dist/pipeline/loss.h"
#include "baton/module/layers.h"
#include "baton/partition/profile.h"

namespace baton::dist {

struct ProfileOptions {
  c10::Device device = c10::kCPU;
  // As in `PipelineOptions`.
  std::optional<at::ScalarType> autocast;
  // How every layer will be run.
  checkpoint::Mode mode = checkpoint::Mode::kNone;
};

// Each layer's times and sizes on `microbatch`. The last layer's include the loss, and the
// optimizer is taken to be Adam. Layers that are alike in type, printed form, parameters and inputs
// are measured once, and so come out equal.
absl::StatusOr<partition::Profile> ProfileLayers(const module::Layers& layers,
                                                 const LossFunction& loss,
                                                 const module::Values& microbatch,
                                                 const ProfileOptions& options = {});

// What each mode of recomputation costs each layer, with one microbatch in flight.
absl::StatusOr<std::vector<checkpoint::LayerCosts>> ProfileRecomputation(
    const module::Layers& layers, const LossFunction& loss, const module::Values& microbatch,
    const ProfileOptions& options = {});

// Fills in the profile's transfer figures, from the first two ranks of `group`. Every rank calls
// it, and gets the same.
absl::Status ProfileLink(const Group& group, c10::Device device, partition::Profile& profile);

namespace internal {

// Returns the bytes of the device's tensors now, and their peak since the call before.
using MemoryGauge = std::function<std::pair<int64_t, int64_t>()>;

// For several profiles of one layer list.
struct ProfileSeries {
  // The layers that are like an earlier one and keep the shapes of their values, with that earlier
  // one. A profile fills this in, and later ones do not even build those layers.
  std::map<int, int> twins;
  // With this, a profile has each layer's workspace and deferred bytes.
  MemoryGauge gauge;
};

absl::StatusOr<partition::Profile> ProfileLayers(const module::Layers& layers,
                                                 const LossFunction& loss,
                                                 const module::Values& microbatch,
                                                 const ProfileOptions& options,
                                                 ProfileSeries& series);
absl::StatusOr<std::vector<checkpoint::LayerCosts>> ProfileRecomputation(
    const module::Layers& layers, const LossFunction& loss, const module::Values& microbatch,
    const ProfileOptions& options, ProfileSeries& series);

// Counts `seconds` towards the pass that the calling thread is profiling, without spending them.
void AdvanceProfilingClock(double seconds);

}  // namespace internal
}  // namespace baton::dist

#endif  // BATON_DIST_PIPELINE_PROFILE_H_
