// A folder's generation_config.json: how its makers would have the model generate.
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

// The end tokens, and with `do_sample` the temperature, top-k and top-p. The end tokens of
// `model_config` stand in where the file, or that key, is absent.
absl::StatusOr<GenerateOptions> ReadGenerationConfig(const std::filesystem::path& folder,
                                                     const nlohmann::json& model_config);

// The file for a model that came without one.
std::string DefaultGenerationConfig(const nlohmann::json& model_config);

// The token with which the tokenizer's chat template ends a reply, if there is one. A base model's
// config does not name it.
std::optional<int32_t> EndOfTurn(const Tokenizer& tokenizer);

// The text of a generation config, with `token` among its end tokens.
std::string WithEndToken(const std::string& file, const nlohmann::json& model_config,
                         int32_t token);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_GENERATION_CONFIG_H_
