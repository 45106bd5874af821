// Writes a `torch.distributed.checkpoint` (DCP) folder from several ranks, each writing only what
// it holds. The caller carries the receipts between them, so no process group is involved here.
//
//   const Shard rows = {.path = {"model", "embed.weight"}, .data = my_rows,
//                       .global_shape = {50257, 768}, .offsets = {first_row, 0}};
//   absl::StatusOr<std::string> receipt = WriteShards(folder, rank, {rows});
//   // ... gather every rank's receipt, and then on one rank:
//   absl::Status committed = CommitShards(folder, receipts);
#ifndef BATON_SERIALIZATION_SHARDED_H_
#define BATON_SERIALIZATION_SHARDED_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "baton/serialization/value.h"

namespace baton::serialization {

// A box-shaped part of a dense tensor.
struct Shard {
  // Dict keys, from the root. A key may contain dots.
  std::vector<std::string> path;
  at::Tensor data;
  // The whole tensor's shape, and where `data` starts in it. Both empty: `data` is all of it.
  std::vector<int64_t> global_shape;
  std::vector<int64_t> offsets;
};

// Writes this rank's file into `folder`, which it creates if need be, and returns an opaque receipt
// once the file is synced to disk. `others` is None, or a nested dict of whole tensors and other
// values that joins the same tree; its keys become strings, as in Python. Safe on a background
// thread while the tensors do not change. A checkpoint already in `folder` is not disturbed.
absl::StatusOr<std::string> WriteShards(const std::filesystem::path& folder, int rank,
                                        absl::Span<const Shard> shards, const Value& others = {});

// Checks that the ranks' files are there and that their chunks tile each tensor, and then writes
// `.metadata`, which makes the folder a checkpoint. Several ranks may have written the same chunk
// or value if their copies are equal. Last, removes the data files of earlier saves into `folder`.
absl::Status CommitShards(const std::filesystem::path& folder,
                          absl::Span<const std::string> receipts);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_SHARDED_H_
