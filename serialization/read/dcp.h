// Reads `torch.distributed.checkpoint` (DCP) folders.
#ifndef BATON_SERIALIZATION_READ_DCP_H_
#define BATON_SERIALIZATION_READ_DCP_H_

#include "absl/status/statusor.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/read/folder.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Whether `folder` is a DCP folder, even an incomplete one.
bool IsDcp(const Folder& folder);

// Reads the metadata, and every value that is not a tensor. A tensor's chunk is opened when it is
// first read.
absl::StatusOr<Value> OpenDcp(const Folder& folder, Context& context);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_DCP_H_
