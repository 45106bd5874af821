// What a model's layers cost, as the planner needs it, and its JSON file.
//
//   Profile profile;
//   profile.layers.push_back({.name = "h.0", .forward = 0.010, .input = 0.011, .weight = 0.009});
//   std::ofstream("profile.json") << ToJson(profile);
#ifndef BATON_PARTITION_PROFILE_H_
#define BATON_PARTITION_PROFILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton::partition {

// What one layer costs. A weight that several layers share is left out of their `update`,
// `parameter_bytes` and `state_bytes`: its `Tie` counts it.
struct LayerProfile {
  std::string name;
  // Seconds for one microbatch: the forward pass (F), input gradient (I) and weight gradient (W).
  double forward = 0;
  double input = 0;
  double weight = 0;
  // The optimizer's seconds per step, spent after the ranks synchronize.
  double update = 0;
  // The bytes held for backward, for each microbatch in flight.
  int64_t activation_bytes = 0;
  // The bytes sent to the next stage for each microbatch, if a stage ends here. As many come back
  // as a gradient.
  int64_t output_bytes = 0;
  int64_t parameter_bytes = 0;
  // The bytes of parameters, gradients and optimizer state together.
  int64_t state_bytes = 0;
  // Under split backward, the bytes that I adds to `activation_bytes` until W: the gradients that W
  // needs.
  int64_t deferred_bytes = 0;
  // The peak bytes of a pass's temporaries, if known. `MakePlan` ignores them.
  int64_t workspace_bytes = 0;

  friend bool operator==(const LayerProfile&, const LayerProfile&) = default;
};

// A shared weight. It counts once on each rank that holds any of its layers, and if those are
// several, costs an all-reduce of `parameter_bytes` at the end of the step.
struct Tie {
  // Indices into `Profile::layers`.
  std::vector<int> layers;
  // The shared weight's own costs, as in `LayerProfile`.
  int64_t parameter_bytes = 0;
  int64_t state_bytes = 0;
  double update = 0;

  friend bool operator==(const Tie&, const Tie&) = default;
};

// What a model's layers cost, and how fast the ranks communicate.
struct Profile {
  std::vector<LayerProfile> layers;
  std::vector<Tie> ties;
  // The fixed seconds that any message between ranks takes.
  double transfer_latency = 0;
  // Bandwidths. 0 means unknown, and then a message's size costs nothing.
  double transfer_bytes_per_second = 0;
  double all_reduce_bytes_per_second = 0;
  // The seconds by which I plus W exceed B, for one layer and one microbatch.
  double split_overhead = 0;

  friend bool operator==(const Profile&, const Profile&) = default;
};

// Checks that there is a layer, every number is finite and not negative, the sums do not overflow,
// each bandwidth is 0 or at least 1, and every tie names layers that exist. Otherwise returns an
// InvalidArgument error that names the layer and field.
absl::Status Validate(const Profile& profile);

// Returns the profile as JSON, whose keys are the fields' names and "version". Numbers read back
// exactly.
std::string ToJson(const Profile& profile);

// Parses and validates a profile. Unknown keys are ignored, and missing ones keep their defaults. A
// layer with `"repeat": N` stands for N in a row, which a tie's indices count one by one. Returns
// InvalidArgument for malformed JSON, an unknown version, or a profile that fails `Validate`.
absl::StatusOr<Profile> ProfileFromJson(std::string_view json);

}  // namespace baton::partition

#endif  // BATON_PARTITION_PROFILE_H_
