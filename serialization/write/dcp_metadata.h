// Joins the ranks' receipts into the `.metadata` of a `torch.distributed.checkpoint` folder.
#ifndef BATON_SERIALIZATION_WRITE_DCP_METADATA_H_
#define BATON_SERIALIZATION_WRITE_DCP_METADATA_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/serialization/write/dcp_receipt.h"

namespace baton::serialization::internal {

// Returns InvalidArgument unless the chunk has its tensor's number of dimensions, and lies inside
// it.
absl::Status CheckBounds(const WrittenItem& chunk);

// Returns the contents of `.metadata`: the pickle and its checksum. Replicas of an item count once.
// Returns InvalidArgument, naming the key and ranks, if chunks overlap, leave a gap or disagree
// about their tensor, or if two paths collide.
absl::StatusOr<std::string> PickleMetadata(absl::Span<const DcpReceipt> receipts);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_DCP_METADATA_H_
