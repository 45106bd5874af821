// A search for a better partition under any score. It is bounded by counted work, and not by time,
// so its results are reproducible.
#ifndef BATON_PARTITION_INTERNAL_REFINE_H_
#define BATON_PARTITION_INTERNAL_REFINE_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/partition/partition.h"

namespace baton::partition::internal {

// Lower is better, compared in order.
using Score = std::array<double, 3>;

// Scores a partition, and adds the cost of doing so to `work`. As soon as it knows that the
// partition cannot beat `best`, it may return any score that is no better than `best`.
using Scorer = absl::FunctionRef<Score(const Partition&, const Score& best, int64_t& work)>;

// Returns the best of all partitions, if `budget` covers scoring them. Otherwise climbs from each
// of `seeds`, moving one layer at a time between stages, and returns the best result. There must be
// a seed; earlier ones win ties.
Partition Refine(const std::vector<Partition>& seeds, int64_t budget, Scorer scorer);

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_REFINE_H_
