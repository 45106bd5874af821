// What one rank wrote into a `torch.distributed.checkpoint` folder, in a form that can be sent to
// the rank that commits it.
#ifndef BATON_SERIALIZATION_WRITE_DCP_RECEIPT_H_
#define BATON_SERIALIZATION_WRITE_DCP_RECEIPT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::serialization::internal {

// Dict keys and list indices, from the root.
using DcpPath = std::vector<std::variant<std::string, int64_t>>;

// The path joined with dots, which is the entry's key in the metadata.
std::string FlatKey(const DcpPath& path);

// A chunk of a tensor, or any other leaf: one `torch.save` archive within the rank's file.
struct WrittenItem {
  DcpPath path;
  std::string dtype;  // PyTorch's name; empty unless the item is a tensor.
  std::vector<int64_t> global_shape;
  std::vector<int64_t> offsets;
  std::vector<int64_t> sizes;
  bool empty_dict = false;
  int64_t position = 0;
  int64_t length = 0;
  uint32_t digest = 0;  // Tells replicas of one chunk from different data under one name.
};

struct DcpReceipt {
  int rank = 0;
  int serial = 0;  // Keeps the file apart from those of earlier saves into the folder.
  int64_t file_bytes = 0;
  std::vector<WrittenItem> items;

  std::string FileName() const;
};

// Converts a receipt to JSON text and back. Its keys must be UTF-8.
std::string EncodeReceipt(const DcpReceipt& receipt);
absl::StatusOr<DcpReceipt> DecodeReceipt(std::string_view text);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_DCP_RECEIPT_H_
