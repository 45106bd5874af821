// Reads pickled objects of Python's standard library and of NumPy as the plain values they are.
#ifndef BATON_SERIALIZATION_READ_KNOWN_OBJECTS_H_
#define BATON_SERIALIZATION_READ_KNOWN_OBJECTS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "baton/serialization/value.h"

namespace baton::serialization::internal {

// Returns an OrderedDict as a dict, an ndarray as a tensor, and so on. Any other object stays
// inert. `file` is the name to use in an array's errors.
absl::StatusOr<Value> Interpret(InertObject object, std::string_view file);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_READ_KNOWN_OBJECTS_H_
