// A rank's part of a tensor, into a checkpoint and out of one, box by box.
#ifndef BATON_LOOP_JOB_INTERNAL_PARTS_H_
#define BATON_LOOP_JOB_INTERNAL_PARTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/module/internal/extent.h"
#include "baton/serialization/sharded.h"

namespace baton::loop::internal {

// Appends views of `part`, which is `extent` of the entry at `path`. Where the extent is whole, so
// is `part`, whatever its shape.
void AppendPart(const std::vector<std::string>& path, const at::Tensor& part,
                const module::internal::Extent& extent, std::vector<serialization::Shard>& share);

// The reverse, on the CPU. It reads nothing but the part.
absl::StatusOr<at::Tensor> ReadPart(const serialization::LazyTensor& whole,
                                    const module::internal::Extent& extent);

// The same into `part`, with no other copy.
absl::Status ReadPartInto(const serialization::LazyTensor& whole,
                          const module::internal::Extent& extent, const at::Tensor& part);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_PARTS_H_
