// Measures the time and memory of a model's layers, for the partition and recomputation planners.
// One layer is built at a time, so that the process never holds them all.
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
  // Runs forward passes under autocast to this type. Default: none.
  std::optional<at::ScalarType> autocast;
  // The recomputation mode in which `ProfileLayers` runs every layer.
  checkpoint::Mode mode = checkpoint::Mode::kNone;
};

// Measures each layer's times and sizes on `microbatch`, in this process alone. The last layer's
// figures include the loss, and the optimizer is taken to be Adam. Layers that are alike in type,
// printed form, parameters and inputs are measured once, and so come out equal.
//
// Returns the error of validating or building the layers, or Internal if a layer or the loss
// throws.
absl::StatusOr<partition::Profile> ProfileLayers(const module::Layers& layers,
                                                 const LossFunction& loss,
                                                 const module::Values& microbatch,
                                                 const ProfileOptions& options = {});

// Measures the time and memory that each mode of recomputation costs each layer, with one
// microbatch in flight. Ignores `options.mode`. Fails as `ProfileLayers` does.
absl::StatusOr<std::vector<checkpoint::LayerCosts>> ProfileRecomputation(
    const module::Layers& layers, const LossFunction& loss, const module::Values& microbatch,
    const ProfileOptions& options = {});

// Measures the latency and the bandwidths between the first two ranks of `group`, and stores them
// in `profile`. Every member must call this, and all get the same figures. Does nothing in a group
// of one. Fails as any collective does; see group.h.
absl::Status ProfileLink(const Group& group, c10::Device device, partition::Profile& profile);

namespace internal {

// Returns the bytes of the device's tensors now, and their peak since the previous call.
using MemoryGauge = std::function<std::pair<int64_t, int64_t>()>;

// State that several profiles of one layer list share.
struct ProfileSeries {
  // Maps a layer to an earlier one that it is like, if it also leaves the shapes of its values
  // unchanged. A profile fills this in, and later profiles do not even build those layers.
  std::map<int, int> twins;
  // If set, a profile also measures each layer's workspace and deferred bytes.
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
