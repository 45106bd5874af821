// Writes a tree as `torch.save` does.
#ifndef BATON_SERIALIZATION_WRITE_TORCH_ARCHIVE_H_
#define BATON_SERIALIZATION_WRITE_TORCH_ARCHIVE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/serialization/value.h"
#include "baton/serialization/write/output.h"
#include "baton/serialization/write/tensor_bytes.h"

namespace baton::serialization::internal {

// Whether `torch.NAME` is a layout.
bool IsLayoutName(std::string_view name);

// Appends one archive to `output`, and returns a checksum of its contents. `root` has been through
// `Fit`. Tensors keep their strides and go on sharing storages.
absl::StatusOr<uint32_t> WriteTorchArchive(const Value& root, Output& output, Tally& tally);

// Like `WriteTorchArchive`, but writes only a dense tensor's elements, in row-major order.
absl::StatusOr<uint32_t> WriteChunkArchive(const LazyTensor& chunk, Output& output, Tally& tally);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_TORCH_ARCHIVE_H_
