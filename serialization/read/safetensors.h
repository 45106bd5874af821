// The safetensors format: a length, a JSON header, and the tensors' bytes with no holes.
#ifndef BATON_SERIALIZATION_READ_SAFETENSORS_H_
#define BATON_SERIALIZATION_READ_SAFETENSORS_H_

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Returns a dict of the tensors, in the header's order. `__metadata__` goes to `metadata`, if that
// is not null.
absl::StatusOr<Value> OpenSafetensors(const SourcePtr& file, Context& context,
                                      Value* metadata = nullptr);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_SAFETENSORS_H_
