// Writes a rank's part of a tensor to a checkpoint, and reads it back, box by box.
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

// Reads `extent` of `whole` into a new CPU tensor. It reads nothing but that part.
absl::StatusOr<at::Tensor> ReadPart(const serialization::LazyTensor& whole,
                                    const module::internal::Extent& extent);

// Reads `extent` of `whole` directly into `part`, with no other copy.
absl::Status ReadPartInto(const serialization::LazyTensor& whole,
                          const module::internal::Extent& extent, const at::Tensor& part);

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_PARTS_H_
