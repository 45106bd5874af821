// A model's shape as Hugging Face's config.json.
//
//   ABSL_ASSIGN_OR_RETURN(const Config config, ConfigFromJson(object));
#ifndef BATON_EXAMPLES_GPT_CONFIG_JSON_H_
#define BATON_EXAMPLES_GPT_CONFIG_JSON_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "baton/examples/gpt/model.h"
#include "nlohmann/json.hpp"

namespace gpt {

// Far above any real model, and low enough that no product of sizes overflows.
inline constexpr int64_t kMostLayers = 4096;
inline constexpr int64_t kLargestWidth = 1 << 18;
inline constexpr int64_t kLargestTable = 1 << 24;  // Of tokens or positions.

// An absent key has the default that `transformers` gives it. Refuses every setting that would make
// `transformers` compute something other than this model does.
absl::StatusOr<Config> ConfigFromJson(const nlohmann::json& object);

// `original`, which may be empty, with everything that `config` determines replaced.
nlohmann::json ConfigToJson(const Config& config, nlohmann::json original);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_CONFIG_JSON_H_
