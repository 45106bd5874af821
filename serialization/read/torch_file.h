// The two formats of `torch.save`.
#ifndef BATON_SERIALIZATION_READ_TORCH_FILE_H_
#define BATON_SERIALIZATION_READ_TORCH_FILE_H_

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Opens the zip format, used since PyTorch 1.6. Also opens TorchScript, whose constants become the
// attribute "CONSTANTS", and the weights of a `.pt2`.
absl::StatusOr<Value> OpenTorchZip(const SourcePtr& file, Context& context);

// Opens the format used before PyTorch 1.6: five pickles, and then the storages.
absl::StatusOr<Value> OpenTorchLegacy(const SourcePtr& file, Context& context);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_TORCH_FILE_H_
