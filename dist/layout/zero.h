// What replicas cost in time and memory, at each stage of ZeRO.
#ifndef BATON_DIST_LAYOUT_ZERO_H_
#define BATON_DIST_LAYOUT_ZERO_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "baton/dist/layout/cluster.h"
#include "baton/partition/profile.h"

namespace baton::dist::internal {

// What the replicas divide among them. Each stage includes those before it.
enum class Zero : uint8_t { kNone, kOptimizer, kGradients, kParameters };

// The names of the stages as `--shard` spells them, in the order of `Zero`.
inline constexpr std::array<std::string_view, 4> kZeroNames = {"none", "optimizer", "gradients",
                                                               "parameters"};

inline std::string_view ToString(Zero zero) { return kZeroNames.at(static_cast<size_t>(zero)); }
std::optional<Zero> ParseZero(std::string_view name);

struct Replicas {
  int count = 1;
  Zero zero = Zero::kNone;
  Link link = {};
  bool overlaps = false;  // As in `Cluster`.
  // How many more tensors of a trained parameter's size are kept, besides the parameter, its
  // gradient and Adam's two moments.
  int extra_copies = 0;
};

// Returns `profile` as one replica sees it: with its share of the state and of the update, and with
// the time of each collective added to the pass that waits for it. `profile` must count Adam's
// state, as `ProfileLayers` does.
partition::Profile AmongReplicas(partition::Profile profile, const Replicas& replicas);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_ZERO_H_
