// The `__metadata__` of a safetensors file, which is no part of the tree that `Open` gives.
#ifndef BATON_SERIALIZATION_TOOL_SAFETENSORS_METADATA_H_
#define BATON_SERIALIZATION_TOOL_SAFETENSORS_METADATA_H_

#include <filesystem>
#include <map>
#include <string>

namespace baton::serialization::internal {

// Returns an empty map for any other kind of checkpoint. Call it only for a path that `Open` has
// accepted.
std::map<std::string, std::string> SafetensorsMetadata(const std::filesystem::path& path);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_TOOL_SAFETENSORS_METADATA_H_
