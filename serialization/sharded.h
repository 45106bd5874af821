// Writes a `torch.distributed.checkpoint` (DCP) folder from several ranks, each writing only what
// it holds. The caller carries the receipts between them, so no process group is involved here.
//
//   const Shard rows = {.path = {"model", "embed.weight"}, .data = my_rows,
//                       .global_shape = {50257, 768}, .offsets = {first_row, 0}};
//   absl::StatusOr<std::string> receipt = WriteShards(folder, rank, {rows});
//   // ... gather every rank's receipt, and then on one rank:
//   absl::Status committed = CommitShards(folder, receipts);
//
// A save has two phases, so that a crash at any point leaves the folder's old checkpoint or the new
// one. First each rank writes a data file, `__RANK_SERIAL.distcp`, under a name that is not yet in
// the folder, and syncs it. Its receipt lists each chunk's key, box, place in the file and
// checksum. Readers follow only `.metadata`, so they do not see these files yet. Then one rank
// commits: it checks the receipts against the files and against each other, and atomically replaces
// `.metadata` with one that names the new files. Only after that are the old data files removed.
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
  // The dict keys that lead from the root to the tensor. A key may contain dots.
  std::vector<std::string> path;
  at::Tensor data;
  // The whole tensor's shape, and where `data` starts in it. If both are empty, `data` is the whole
  // tensor.
  std::vector<int64_t> global_shape;
  std::vector<int64_t> offsets;
};

// Writes this rank's file into `folder`, which it creates if need be, and returns an opaque receipt
// once the file is synced to disk. `others` is None, or a nested dict of whole tensors and other
// values that joins the same tree; its keys become strings, as in Python. Safe on a background
// thread while the tensors do not change. A checkpoint already in `folder` is not disturbed.
//
// Returns InvalidArgument if `rank` is negative; if a shard's path is empty or not UTF-8, or its
// data is not dense or lies outside its `global_shape`; or if DCP cannot hold something in
// `others`. Errors of writing are passed on.
absl::StatusOr<std::string> WriteShards(const std::filesystem::path& folder, int rank,
                                        absl::Span<const Shard> shards, const Value& others = {});

// Checks that the ranks' files are there and that their chunks tile each tensor, and then writes
// `.metadata`, which makes the folder a checkpoint. Last, removes the data files of earlier saves
// into `folder`. Call it on one rank, with every rank's receipt. Several ranks may have written the
// same chunk or value if their copies are equal. A `meta.pt` in `folder` stays, and readers merge
// it into the checkpoint, so replace or remove one that an earlier save left.
//
// Errors, besides those of writing:
// - FailedPrecondition: a rank's file is missing or has changed size, as when the ranks do not
//   share a file system.
// - InvalidArgument: there are no receipts, or one is malformed or repeated; chunks overlap, leave
//   a gap or disagree; or two paths collide.
absl::Status CommitShards(const std::filesystem::path& folder,
                          absl::Span<const std::string> receipts);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_SHARDED_H_
