// Opens one file, whose format is told by its first bytes.
#ifndef BATON_SERIALIZATION_READ_FILE_H_
#define BATON_SERIALIZATION_READ_FILE_H_

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// If `file` is not a checkpoint, returns InvalidArgument saying what it is instead, as far as that
// can be told.
absl::StatusOr<Value> OpenFile(const SourcePtr& file, Context& context);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_FILE_H_
