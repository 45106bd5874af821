// What the `.metadata` of a torch.distributed.checkpoint folder says, checked for consistency.
#ifndef BATON_SERIALIZATION_READ_DCP_METADATA_H_
#define BATON_SERIALIZATION_READ_DCP_METADATA_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/internal/tensor_spec.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// A chunk of a tensor, or the whole of any other value, and its place in a file.
struct DcpPiece {
  at::DimVector offsets;
  at::DimVector sizes;
  std::string file;
  int64_t start = 0;
  int64_t length = 0;
  bool zstd = false;
};

struct DcpItem {
  std::string key;
  std::vector<Value> path;  // Strings, and indices of lists.
  bool is_tensor = false;
  TensorSpec spec;  // Without data.
  // A tensor's pieces tile it exactly, and none is empty. Any other value has one piece.
  std::vector<DcpPiece> pieces;
  // Duplicates of `pieces` that later ranks saved. Only verification reads these.
  std::vector<DcpPiece> copies;
};

// Checks that the pieces, which must lie inside the tensor, cover each element once, and moves
// repeats to `copies`. Comparing two pieces uses up one of `comparisons_left`.
absl::Status CheckTiling(DcpItem& item, int64_t& comparisons_left);

// Merges `files`: one `.metadata`, or one from each rank in the order of the ranks.
absl::StatusOr<std::vector<DcpItem>> ReadDcpMetadata(std::span<const SourcePtr> files,
                                                     Context& context);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_DCP_METADATA_H_
