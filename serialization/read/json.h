// JSON as a Value.
#ifndef BATON_SERIALIZATION_READ_JSON_H_
#define BATON_SERIALIZATION_READ_JSON_H_

#include "absl/status/statusor.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Reads `length` bytes at `offset`. Objects keep their order, and also any key that they repeat.
absl::StatusOr<Value> ReadJson(const Source& file, int64_t offset, int64_t length,
                               Context& context);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_JSON_H_
