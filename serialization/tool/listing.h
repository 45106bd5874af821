// What `ckpt ls` prints.
#ifndef BATON_SERIALIZATION_TOOL_LISTING_H_
#define BATON_SERIALIZATION_TOOL_LISTING_H_

#include <cstdint>
#include <ostream>
#include <vector>

#include "absl/status/status.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Prints an indented tree with each branch's size, and then the totals.
absl::Status PrintTree(const Value& root, bool with_crc32, std::ostream& out);

// Prints a line of JSON for each tensor. The `crc32` of a tensor without data is null.
absl::Status PrintJson(const Value& root, bool with_crc32, std::ostream& out);

// The bytes of all tensors with data, as if dense and unshared. Stops growing at the largest int64.
int64_t DataBytes(const Value& root);

// Returns the attributes of a tensor that hold tensors, such as `scale` after `p.scale =
// torch.ones(8)`.
std::vector<Value::Entry> TensorAttributes(const Value& value);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_TOOL_LISTING_H_
