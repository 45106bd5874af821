#include "baton/serialization/write/dcp_file.h"

#include <cstdint>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "baton/serialization/write/fit.h"
#include "baton/serialization/write/output.h"
#include "baton/serialization/write/torch_archive.h"

namespace baton::serialization::internal {
namespace {

void AddLeaves(const Value& value, DcpPath& path, std::vector<DcpLeaf>& leaves) {
  // Python drops an empty dict. Here it is a leaf, so that the tree reads back as it was.
  const bool empty_dict = value.is_dict() && value.size() == 0 && !path.empty();
  if (empty_dict || IsDcpLeaf(value)) {
    WrittenItem item = {.path = path, .empty_dict = empty_dict};
    if (value.is_tensor() && IsDense(value.tensor())) {
      item.dtype = DtypeName(value.tensor().dtype());
      item.global_shape = item.sizes = value.tensor().shape().vec();
      item.offsets.resize(item.sizes.size());
    }
    leaves.push_back({std::move(item), value});
    return;
  }
  for (const auto& [key, child] : value.Children()) {
    key.is_string() ? path.emplace_back(key.as_string()) : path.emplace_back(key.as_int());
    AddLeaves(child, path, leaves);
    path.pop_back();
  }
}

}  // namespace

std::vector<DcpLeaf> DcpLeaves(const Value& dict) {
  std::vector<DcpLeaf> leaves;
  DcpPath path;
  AddLeaves(dict, path, leaves);
  return leaves;
}

absl::StatusOr<DcpReceipt> WriteDcpFile(const std::filesystem::path& folder, int rank,
                                        std::vector<DcpLeaf> leaves, Tally& tally) {
  DcpReceipt receipt = {.rank = rank};
  std::error_code ignored;
  while (exists(folder / receipt.FileName(), ignored)) ++receipt.serial;
  ABSL_ASSIGN_OR_RETURN(Output output, Output::Create(folder / receipt.FileName()));
  for (auto& [item, value] : leaves) {
    item.position = output.size();
    ABSL_ASSIGN_OR_RETURN(item.digest, item.dtype.empty()
                                           ? WriteTorchArchive(value, output, tally)
                                           : WriteChunkArchive(value.tensor(), output, tally));
    item.length = output.size() - item.position;
    receipt.items.push_back(std::move(item));
  }
  receipt.file_bytes = output.size();
  ABSL_RETURN_IF_ERROR(output.Commit());
  return receipt;
}

}  // namespace baton::serialization::internal
