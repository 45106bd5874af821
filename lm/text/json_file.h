// Reading the JSON files of a Hugging Face folder, which people also edit by hand.
//
//   ABSL_ASSIGN_OR_RETURN(const nlohmann::json config, ReadJsonObject(folder / "config.json"));
//   if (Field(config, "n_inner").is_null()) ...
#ifndef BATON_LM_TEXT_JSON_FILE_H_
#define BATON_LM_TEXT_JSON_FILE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {

// Reads a file that must hold a JSON object. Errors name the file, and for a syntax error the line.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

// Parses `text`, which must be a JSON object. `path` only names its file in errors.
absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text,
                                               const std::filesystem::path& path);

// Returns the value of `key`, or JSON null if `object` is not an object or lacks `key`.
const nlohmann::json& Field(const nlohmann::json& object, std::string_view key);

// Formats `value` for an error message: in ASCII, on one line, and truncated if it is long.
std::string Quote(const nlohmann::json& value);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_JSON_FILE_H_
