#include "baton/serialization/tool/safetensors_metadata.h"

#include <cstdint>

#include "baton/serialization/internal/source.h"
#include "nlohmann/json.hpp"

namespace baton::serialization::internal {

std::map<std::string, std::string> SafetensorsMetadata(const std::filesystem::path& path) {
  const auto file = FileSource(path);
  if (!file.ok()) return {};
  const auto start = (*file)->ReadString(0, 9);
  if (!start.ok() || start->back() != '{') return {};
  const auto text = (*file)->ReadString(8, LoadLittle<int64_t>(start->data()));
  if (!text.ok()) return {};
  const auto header = nlohmann::json::parse(*text, nullptr, /*allow_exceptions=*/false);
  const auto found = header.find("__metadata__");
  if (found == header.end()) return {};
  std::map<std::string, std::string> metadata;
  for (const auto& [key, value] : found->items()) {
    if (value.is_string()) metadata[key] = value.get<std::string>();
  }
  return metadata;
}

}  // namespace baton::serialization::internal
