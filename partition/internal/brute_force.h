// For tests: random profiles, and every partition of them.
#ifndef BATON_PARTITION_INTERNAL_BRUTE_FORCE_H_
#define BATON_PARTITION_INTERNAL_BRUTE_FORCE_H_

#include <bit>
#include <cstdint>
#include <random>
#include <vector>

#include "baton/partition/partition.h"
#include "baton/partition/profile.h"

namespace baton::partition::internal {

// Returns a profile of small whole numbers, so that sums are exact. Half of the profiles tie their
// first and last layers.
inline Profile RandomProfile(int layers, std::mt19937& random) {
  const auto time = [&] { return static_cast<double>(random() % 9); };
  const auto size = [&] { return static_cast<int64_t>(random() % 20); };
  Profile profile;
  for (int i = 0; i < layers; ++i)
    profile.layers.push_back({"", time(), time(), time(), 0, size(), size(), size(), size()});
  if (random() % 2 == 0) profile.ties.push_back({.layers = {0, layers - 1}, .state_bytes = size()});
  profile.transfer_bytes_per_second = 16;
  return profile;
}

inline std::vector<Partition> AllPartitions(int layers, int stages) {
  std::vector<Partition> partitions;
  for (unsigned cuts = 0; cuts < 1u << (layers - 1); ++cuts) {
    if (std::popcount(cuts) != stages - 1) continue;
    std::vector<int> marks;
    for (int layer = 1; layer < layers; ++layer) {
      if (cuts >> (layer - 1) & 1) marks.push_back(layer);
    }
    partitions.push_back(AtMarks(marks, layers).value());
  }
  return partitions;
}

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_BRUTE_FORCE_H_
