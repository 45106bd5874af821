// Writes one rank's data file in a `torch.distributed.checkpoint` folder.
#ifndef BATON_SERIALIZATION_WRITE_DCP_FILE_H_
#define BATON_SERIALIZATION_WRITE_DCP_FILE_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/serialization/value.h"
#include "baton/serialization/write/dcp_receipt.h"
#include "baton/serialization/write/tensor_bytes.h"

namespace baton::serialization::internal {

struct DcpLeaf {
  WrittenItem item;  // Its place in the file is not yet known.
  Value value;
};

// The leaves of `dict`, which has been through `Fit`, as whole tensors and other values.
std::vector<DcpLeaf> DcpLeaves(const Value& dict);

// Writes `leaves` to a file whose name no earlier save into `folder` has, and returns its receipt.
absl::StatusOr<DcpReceipt> WriteDcpFile(const std::filesystem::path& folder, int rank,
                                        std::vector<DcpLeaf> leaves, Tally& tally);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_DCP_FILE_H_
