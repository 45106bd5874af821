#include "baton/serialization/save.h"

#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/sharded.h"
#include "baton/serialization/write/dcp_file.h"
#include "baton/serialization/write/dcp_receipt.h"
#include "baton/serialization/write/fit.h"
#include "baton/serialization/write/output.h"
#include "baton/serialization/write/safetensors_file.h"
#include "baton/serialization/write/tensor_bytes.h"
#include "baton/serialization/write/torch_archive.h"

namespace baton::serialization {
namespace {

absl::Status SaveFolder(const Value& dict, const std::filesystem::path& folder,
                        internal::Tally& tally) {
  std::error_code ignored;
  if (exists(folder / "meta.pt", ignored)) {
    return absl::FailedPreconditionError(
        "readers would merge the meta.pt that is there into the new checkpoint; use another "
        "folder");
  }
  ABSL_ASSIGN_OR_RETURN(const internal::DcpReceipt receipt,
                        internal::WriteDcpFile(folder, 0, internal::DcpLeaves(dict), tally));
  absl::Status status = CommitShards(folder, {internal::EncodeReceipt(receipt)});
  if (absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status)) {
    std::filesystem::remove(folder / receipt.FileName(), ignored);  // No metadata names it.
  }
  return status;
}

absl::Status Write(const Value& value, const std::filesystem::path& path,
                   const SaveOptions& options) {
  const Format format = options.format.value_or(
      path.extension() == ".safetensors" ? Format::kSafetensors : Format::kTorch);
  if (!options.metadata.empty() && format != Format::kSafetensors) {
    return absl::InvalidArgumentError("only safetensors takes metadata; put it in the tree");
  }
  ABSL_ASSIGN_OR_RETURN(const Value fitted, internal::Fit(value, format, options));
  internal::Tally tally = {.on_progress = options.on_progress};
  if (format == Format::kDcp) return SaveFolder(fitted, path, tally);
  ABSL_ASSIGN_OR_RETURN(internal::Output output, internal::Output::Create(path));
  ABSL_RETURN_IF_ERROR(format == Format::kTorch
                           ? internal::WriteTorchArchive(fitted, output, tally).status()
                           : internal::WriteSafetensors(fitted, options.metadata, output, tally));
  return output.Commit();
}

}  // namespace

absl::Status Save(const Value& value, const std::filesystem::path& path,
                  const SaveOptions& options) {
  if (path.empty()) return absl::InvalidArgumentError("the path to save to is empty");
  return base::Within(absl::StrCat("saving ", path.string()),
                      base::Catching([&] { return Write(value, path, options); }));
}

}  // namespace baton::serialization
