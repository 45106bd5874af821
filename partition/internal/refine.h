// Improving a partition by any score, within a fixed amount of work, so that results repeat.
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

// Scores a partition, and adds what that took to `work`. It may return any score that is no better
// than `best` as soon as it knows that it cannot beat it.
using Scorer = absl::FunctionRef<Score(const Partition&, const Score& best, int64_t& work)>;

// The best of all partitions, if `budget` covers scoring them. Otherwise the best that moving one
// layer at a time from each of `seeds` reaches. There must be a seed; earlier ones win ties.
Partition Refine(const std::vector<Partition>& seeds, int64_t budget, Scorer scorer);

}  // namespace baton::partition::internal

#endif  // BATON_PARTITION_INTERNAL_REFINE_H_
