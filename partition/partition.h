// Splitting a model's layers into consecutive pipeline stages.
//
//   const std::vector<double> seconds = {1, 4, 2, 2};
//   absl::StatusOr<Partition> stages = Balanced(seconds, 3);  // [0, 1), [1, 2), [2, 4)
//
// No function leaves a stage empty. Every error is InvalidArgument, which includes asking for no
// stages, or for more stages than there are layers.
#ifndef BATON_PARTITION_PARTITION_H_
#define BATON_PARTITION_PARTITION_H_

#include <cstdint>
#include <iosfwd>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace baton::partition {

// The layers from `begin` up to, but not including, `end`.
struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  friend bool operator==(const Range&, const Range&) = default;
};

// Prints a range as "[2, 4)".
std::ostream& operator<<(std::ostream& out, const Range& range);

// One range for each stage, in layer order.
using Partition = std::vector<Range>;

// Returns stages whose sizes differ by one layer at most. The later stages take the remainder.
absl::StatusOr<Partition> Uniform(int layers, int stages);

// How a rank's several stages, its chunks, are dealt out in rounds of one stage for each rank.
enum class Placement {
  kRoundRobin,  // 0, 1, 2, 0, 1, 2
  kV,           // 0, 1, 2, 2, 1, 0: every other round runs backward.
};

// Returns the rank of each of `ranks * chunks` stages. Fails unless both counts are positive, and
// their product is at most 2^24.
absl::StatusOr<std::vector<int>> StageRanks(int ranks, int chunks,
                                            Placement placement = Placement::kRoundRobin);

// Returns each rank's ranges, in layer order. Fails unless `ranks` divides the number of stages.
absl::StatusOr<std::vector<std::vector<Range>>> ByRank(
    const Partition& partition, int ranks, Placement placement = Placement::kRoundRobin);

// Returns `ranks * chunks` stages whose sizes differ by one layer at most. The rounds share the
// layers evenly, and so do the ranks within a round. Later rounds and higher ranks take the
// remainders. Also fails as `StageRanks` does.
absl::StatusOr<Partition> Uniform(int layers, int ranks, int chunks,
                                  Placement placement = Placement::kRoundRobin);

// Returns a partition that minimizes the cost of the most expensive stage, given each layer's cost.
//
// Among such partitions it takes the most even: the least sum of squared stage costs, then of
// squared sizes. (Once layers times stages passes 100,000, only that tie-break becomes
// approximate.) Doubles are summed in fixed point, to 2^-60 of their total, so equal costs stay
// equal and every machine finds the same result. A negative or non-finite cost, or a sum that
// overflows, is an error.
absl::StatusOr<Partition> Balanced(absl::Span<const double> costs, int stages);
absl::StatusOr<Partition> Balanced(absl::Span<const int64_t> costs, int stages);

// Returns stages of the given sizes. Fails unless they are positive and add up to `layers`.
absl::StatusOr<Partition> FromSizes(absl::Span<const int> sizes, int layers);

// Returns stages that begin at the layers `marks`. Fails unless the marks increase and stay below
// `layers`. The mark at 0 may be left out.
absl::StatusOr<Partition> AtMarks(absl::Span<const int> marks, int layers);

}  // namespace baton::partition

#endif  // BATON_PARTITION_PARTITION_H_
