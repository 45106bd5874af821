// The names that checkpoint formats give to dtypes.
#ifndef BATON_SERIALIZATION_INTERNAL_DTYPES_H_
#define BATON_SERIALIZATION_INTERNAL_DTYPES_H_

#include <c10/core/ScalarType.h>

#include <optional>
#include <span>
#include <string_view>

namespace baton::serialization::internal {

// A name is empty where the format has none.
struct DtypeNames {
  c10::ScalarType dtype;
  std::string_view torch;        // "float32"
  std::string_view storage;      // "FloatStorage"
  std::string_view safetensors;  // "F32"
  std::string_view numpy;        // "f4"
};

std::span<const DtypeNames> AllDtypes();

// Returns the dtype that has `name` in the column `format`, if any.
std::optional<c10::ScalarType> FindDtype(std::string_view DtypeNames::* format,
                                         std::string_view name);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_DTYPES_H_
