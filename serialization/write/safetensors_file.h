// Writes the safetensors format.
#ifndef BATON_SERIALIZATION_WRITE_SAFETENSORS_FILE_H_
#define BATON_SERIALIZATION_WRITE_SAFETENSORS_FILE_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "baton/serialization/value.h"
#include "baton/serialization/write/output.h"
#include "baton/serialization/write/tensor_bytes.h"

namespace baton::serialization::internal {

// Returns the format's name for the tensor's dtype, such as "BF16", or "" if it has none.
std::string_view SafetensorsDtype(const LazyTensor& tensor);

// Appends a whole safetensors file to `output`. `tensors` must have been through `Fit`.
absl::Status WriteSafetensors(const Value& tensors, std::map<std::string, std::string> metadata,
                              Output& output, Tally& tally);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_SAFETENSORS_FILE_H_
