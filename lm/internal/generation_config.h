// Reads and writes generation_config.json, which holds a model's default settings for generation.
//
//   ABSL_ASSIGN_OR_RETURN(const GenerateOptions options, ReadGenerationConfig(folder, config));
#ifndef BATON_LM_INTERNAL_GENERATION_CONFIG_H_
#define BATON_LM_INTERNAL_GENERATION_CONFIG_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/lm/generate_options.h"
#include "baton/lm/text/tokenizer.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {

inline constexpr char kGenerationConfig[] = "generation_config.json";

// Reads the end tokens, and if `do_sample` is set, the temperature, top-k and top-p. If the file is
// absent or names no end token, the end tokens come from `model_config`.
absl::StatusOr<GenerateOptions> ReadGenerationConfig(const std::filesystem::path& folder,
                                                     const nlohmann::json& model_config);

// Returns the text of a generation_config.json for a model that came without one.
std::string DefaultGenerationConfig(const nlohmann::json& model_config);

// Returns the token with which the tokenizer's chat template ends a reply, if there is one. A base
// model's config does not name that token.
std::optional<int32_t> EndOfTurn(const Tokenizer& tokenizer);

// Returns `file`, the text of a generation_config.json, with `token` among its end tokens.
std::string WithEndToken(const std::string& file, const nlohmann::json& model_config,
                         int32_t token);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_GENERATION_CONFIG_H_
