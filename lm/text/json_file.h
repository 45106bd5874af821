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

// Errors name the file, and for a syntax error the line.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

// The same for a file that has been read already.
absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text,
                                               const std::filesystem::path& path);

// Null if `object` is not an object or lacks `key`.
const nlohmann::json& Field(const nlohmann::json& object, std::string_view key);

// `value` for a message: in ASCII, on one line, and cut short.
std::string Quote(const nlohmann::json& value);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_JSON_FILE_H_
