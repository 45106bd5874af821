#include "baton/serialization/sharded.h"

#include <algorithm>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/base/files.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/write/dcp_file.h"
#include "baton/serialization/write/dcp_metadata.h"
#include "baton/serialization/write/dcp_receipt.h"
#include "baton/serialization/write/fit.h"
#include "baton/serialization/write/tensor_bytes.h"

namespace baton::serialization {
namespace {

using internal::DcpReceipt;

absl::StatusOr<internal::DcpLeaf> LeafOf(const Shard& shard) {
  internal::WrittenItem item = {.path = {shard.path.begin(), shard.path.end()}};
  const std::string key = internal::FlatKey(item.path);
  const std::string context = absl::StrCat("the shard of ", internal::Quoted(key));
  if (shard.path.empty() || !std::ranges::all_of(shard.path, internal::IsUtf8)) {
    return absl::InvalidArgumentError(absl::StrCat(context, " needs a path of UTF-8 keys"));
  }
  const Value data = shard.data;
  if (!data.is_tensor() || !internal::IsDense(data.tensor())) {
    return absl::InvalidArgumentError(absl::StrCat(context, " must be a dense tensor with data"));
  }
  item.dtype = DtypeName(shard.data.scalar_type());
  item.sizes = shard.data.sizes().vec();
  const bool whole = shard.global_shape.empty() && shard.offsets.empty();
  item.global_shape = whole ? item.sizes : shard.global_shape;
  item.offsets = whole ? std::vector<int64_t>(item.sizes.size()) : shard.offsets;
  ABSL_RETURN_IF_ERROR(base::Within(context, internal::CheckBounds(item)));
  return internal::DcpLeaf{std::move(item), data};
}

absl::StatusOr<std::string> Write(const std::filesystem::path& folder, int rank,
                                  absl::Span<const Shard> shards, const Value& others) {
  if (rank < 0) return absl::InvalidArgumentError("a rank cannot be negative");
  std::vector<internal::DcpLeaf> leaves;
  for (const Shard& shard : shards) {
    ABSL_ASSIGN_OR_RETURN(leaves.emplace_back(), LeafOf(shard));
  }
  if (!others.is_none()) {
    ABSL_ASSIGN_OR_RETURN(const Value fitted, internal::Fit(others, Format::kDcp, {}));
    for (internal::DcpLeaf& leaf : internal::DcpLeaves(fitted)) leaves.push_back(std::move(leaf));
  }
  internal::Tally tally;
  ABSL_ASSIGN_OR_RETURN(const DcpReceipt receipt,
                        internal::WriteDcpFile(folder, rank, std::move(leaves), tally));
  return internal::EncodeReceipt(receipt);
}

// Removes the data files that are not in `current`. The checkpoint is complete by now, so a file
// that cannot be removed only wastes space.
void RemoveEarlierFiles(const std::filesystem::path& folder,
                        const absl::flat_hash_set<std::string>& current) {
  std::error_code error;
  std::vector<std::filesystem::path> earlier;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.starts_with("__") && name.ends_with(".distcp") && !current.contains(name)) {
      earlier.push_back(file->path());
    }
  }
  for (const std::filesystem::path& file : earlier) std::filesystem::remove(file, error);
}

absl::Status Commit(const std::filesystem::path& folder, absl::Span<const std::string> texts) {
  if (texts.empty()) return absl::InvalidArgumentError("there are no receipts");
  std::vector<DcpReceipt> receipts;
  absl::flat_hash_set<std::string> files;
  for (const std::string& text : texts) {
    absl::StatusOr<DcpReceipt> receipt = internal::DecodeReceipt(text);
    ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("receipt ", receipts.size()), receipt.status()));
    const std::string name = receipt->FileName();
    if (!files.insert(name).second) {
      return absl::InvalidArgumentError(absl::StrCat("rank ", receipt->rank, " has two receipts"));
    }
    std::error_code error;
    if (std::cmp_not_equal(file_size(folder / name, error), receipt->file_bytes)) {
      return absl::FailedPreconditionError(
          absl::StrCat(name, " of rank ", receipt->rank, error ? " is not there" : " has changed",
                       "; every rank must write to the same folder, on a shared file system"));
    }
    receipts.push_back(*std::move(receipt));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string metadata, internal::PickleMetadata(receipts));
  ABSL_RETURN_IF_ERROR(base::WriteFile(folder / ".metadata", metadata));
  RemoveEarlierFiles(folder, files);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> WriteShards(const std::filesystem::path& folder, int rank,
                                        absl::Span<const Shard> shards, const Value& others) {
  absl::StatusOr<std::string> receipt =
      base::Catching([&] { return Write(folder, rank, shards, others); });
  ABSL_RETURN_IF_ERROR(
      base::Within(absl::StrCat("saving ", folder.string(), " on rank ", rank), receipt.status()));
  return receipt;
}

absl::Status CommitShards(const std::filesystem::path& folder,
                          absl::Span<const std::string> receipts) {
  return base::Within(absl::StrCat("committing ", folder.string()),
                      base::Catching([&] { return Commit(folder, receipts); }));
}

}  // namespace baton::serialization
