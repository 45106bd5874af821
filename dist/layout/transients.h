// The memory that a rank needs for a while, besides its state and its activations.
#ifndef BATON_DIST_LAYOUT_TRANSIENTS_H_
#define BATON_DIST_LAYOUT_TRANSIENTS_H_

#include <cstdint>
#include <vector>

#include "baton/dist/layout/zero.h"
#include "baton/partition/partition.h"
#include "baton/partition/profile.h"

namespace baton::dist::internal {

// The temporary bytes of a training pass: the largest workspace of any layer, and the whole
// parameters and gradients that a replica holds beside its shards.
double PassBytes(const partition::Profile& profile, const Replicas& replicas);

// The bytes that a pipeline rank holds of messages that it has sent, or received ahead of time.
double MessageBytes(const partition::Profile& profile, int64_t microbatches, bool on_cpu);

// Returns `profile` with an allowance for the fragmentation that split backward causes in a CPU's
// allocator.
partition::Profile WithHoles(partition::Profile profile);

// How layers are built. A layer's factory makes it whole, on the CPU, and only then is it
// converted, cut and moved.
struct Building {
  int tensor = 1;
  bool on_cpu = true;    // Whether the memory cap applies to the CPU.
  bool narrows = false;  // Whether frozen parameters are made in fp32 and then converted to bf16.
};

// The most bytes that any rank holds while it builds its layers, including those already built.
// `by_rank` lists each rank's stages.
double BuildingBytes(const partition::Profile& profile, const Building& building,
                     const Replicas& replicas, const std::vector<partition::Partition>& by_rank);

// The most bytes that it takes to build any one layer alone, and to time it.
double TimingBytes(const partition::Profile& profile, const Building& building);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_LAYOUT_TRANSIENTS_H_
