// Splitting a model's layers into consecutive pipeline stages.
//
//   const std::vector<double> seconds = {1, 4, 2, 2};
//   absl::StatusOr<Partition> stages = Balanced(seconds, 3);  // [0, 1), [1, 2), [2, 4)
//
// Every function leaves no stage empty, and returns an invalid-argument error when there is no
// stage or there are fewer layers than stages.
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

// "[2, 4)".
std::ostream& operator<<(std::ostream& out, const Range& range);

// One range for each stage, in layer order.
using Partition = std::vector<Range>;

// Stages whose sizes differ by one at most. The later stages take the remainder.
absl::StatusOr<Partition> Uniform(int layers, int stages);

// How a rank's several stages, its chunks, are dealt out in rounds of one stage for each rank.
enum class Placement {
  kRoundRobin,  // 0, 1, 2, 0, 1, 2
  kV,           // 0, 1, 2, 2, 1, 0: every other round runs backward.
};

// The rank of each of `ranks * chunks` stages. Both must be positive, their product at most 2^24.
absl::StatusOr<std::vector<int>> StageRanks(int ranks, int chunks,
                                            Placement placement = Placement::kRoundRobin);

// Each rank's ranges, in layer order. An error unless the ranks divide the number of stages.
absl::StatusOr<std::vector<std::vector<Range>>> ByRank(
    const Partition& partition, int ranks, Placement placement = Placement::kRoundRobin);

// `ranks * chunks` stages whose sizes differ by one at most. The rounds share the layers evenly,
// and within each round the later ranks take the remainder.
absl::StatusOr<Partition> Uniform(int layers, int ranks, int chunks,
                                  Placement placement = Placement::kRoundRobin);

// A partition whose costliest stage is as cheap as any partition's can be, given each layer's cost.
//
// Among those it takes the evenest: the least sum of squared stage costs, then of squared sizes.
// (Once layers times stages passes 100,000, only that tie-break becomes approximate.) Doubles are
// summed in fixed point, to 2^-60 of their total, so equal costs stay equal and every machine finds
// the same result. A negative or non-finite cost, or a sum that overflows, is an error.
absl::StatusOr<Partition> Balanced(absl::Span<const double> costs, int stages);
absl::StatusOr<Partition> Balanced(absl::Span<const int64_t> costs, int stages);

// Stages of the given sizes, which must be positive and add up to `layers`.
absl::StatusOr<Partition> FromSizes(absl::Span<const int> sizes, int layers);

// Stages that begin at the layers `marks`, which must increase. The mark at 0 may be left out.
absl::StatusOr<Partition> AtMarks(absl::Span<const int> marks, int layers);

}  // namespace baton::partition

#endif  // BATON_PARTITION_PARTITION_H_
