// PEFT's adapter_config.json: which modules it adapts, and how.
//
//   ABSL_ASSIGN_OR_RETURN(const auto peft, PeftConfig::Create(object));
//   if (const auto lora = peft.For("model.layers.0.mlp.up_proj", true)) linear.AddLora(*lora);
#ifndef BATON_LM_MODELS_PEFT_CONFIG_H_
#define BATON_LM_MODELS_PEFT_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/nn/linear.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {

inline constexpr int64_t kHighestLoraRank = 1 << 14;

// Whether `ending` is the whole of the dotted `path`, or its last parts.
bool EndsPath(std::string_view path, std::string_view ending);

class PeftConfig {
 public:
  // Fails, naming the key, for any setting that would make PEFT compute something other than plain
  // LoRA.
  static absl::StatusOr<PeftConfig> Create(const nlohmann::json& object);

  // Returns the LoRA options of the module at `path`, or nothing if it is not adapted. `linear`
  // says whether "all-linear" covers the module. Throws if one of the config's regular expressions
  // is not valid, or if two patterns give the module different ranks or alphas.
  std::optional<nn::LoraOptions> For(const std::string& path, bool linear) const;

 private:
  bool InChosenLayer(const std::string& path) const;

  nlohmann::json object_;
  int64_t rank_ = 0;
  double alpha_ = 0;
  double dropout_ = 0;
  bool rank_stabilized_ = false;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_PEFT_CONFIG_H_
