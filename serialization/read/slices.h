// The folder that PyTorch's `HuggingFaceStorageWriter` leaves if it does not consolidate: each
// rank's slices of the tensors, in safetensors files whose metadata says where each slice begins.
#ifndef BATON_SERIALIZATION_READ_SLICES_H_
#define BATON_SERIALIZATION_READ_SLICES_H_

#include "absl/status/statusor.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/read/folder.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Returns one dict of whole tensors. No file records their shapes, so each tensor ends where its
// last slice does.
absl::StatusOr<Value> OpenSlices(const Folder& folder, Context& context);

// Opens a safetensors file by itself. Returns InvalidArgument if it holds one rank's slices.
absl::StatusOr<Value> OpenUnsliced(const SourcePtr& file, Context& context);

// Whether the folder has a file such as shard-00002-model-00001-of-00001.safetensors.
bool HasSlices(const Folder& folder);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_SLICES_H_
