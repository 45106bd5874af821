#include "baton/lm/models/peft_config.h"

#include <algorithm>
#include <cmath>
#include <regex>
#include <stdexcept>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "baton/lm/models/config.h"
#include "baton/lm/text/json_file.h"

namespace baton::lm::internal {
namespace {

using ::nlohmann::json;

bool MatchesRegex(const std::string& path, const std::string& pattern) {
  constexpr size_t kLongest = 2000;
  try {
    if (pattern.size() <= kLongest) return std::regex_match(path, std::regex(pattern));
  } catch (const std::regex_error&) {  // NOLINT(bugprone-empty-catch): reported below.
  }
  throw std::invalid_argument(absl::StrCat("cannot read the regular expression ", Quote(pattern)));
}

// Whether `modules` selects `path`. A list holds endings of the path, and a string is a regular
// expression for the whole path.
bool Selects(const json& modules, const std::string& path) {
  if (modules.is_string()) return MatchesRegex(path, modules.get<std::string>());
  return std::any_of(modules.begin(), modules.end(), [&](const json& ending) {
    return EndsPath(path, ending.get_ref<const std::string&>());
  });
}

// The value that `patterns` gives the path. Their keys are regular expressions for its ending.
double Overridden(const json& patterns, const std::string& path, double otherwise) {
  std::optional<double> found;
  for (const auto& [pattern, value] : patterns.items()) {
    const bool plain = pattern.find_first_of("\\^$|?*+()[]{}") == std::string::npos;
    if (plain ? !EndsPath(path, pattern) : !MatchesRegex(path, "(.*\\.)?(" + pattern + ")"))
      continue;
    // PEFT takes the first, but it sorts the keys when it saves them, so their order is lost.
    if (found && value != *found) {
      throw std::invalid_argument(absl::StrCat("two patterns give ", path, " different values"));
    }
    found = value.get<double>();
  }
  return found.value_or(otherwise);
}

bool IsOff(const json& value) { return value.empty() || value == false || value == ""; }

void RefuseVariants(const json& object, Config& config) {
  if (config.Raw("peft_type") != "LORA") config.Refuse("peft_type", "only LORA is implemented");
  config.Expect("task_type", {"CAUSAL_LM", nullptr});
  config.Expect("bias", {"none"});
  // The other initializations change the base model's weights when PEFT loads the adapter.
  config.Expect("init_lora_weights", {true, false, "gaussian", "eva", "orthogonal"});
  for (const auto& [key, value] : object.items()) {
    const bool variant =
        (key.starts_with("use_") && key != "use_rslora") ||
        (key.ends_with("_config") && key != "eva_config") ||
        std::ranges::count(
            std::initializer_list<std::string_view>{
                "lora_bias", "modules_to_save", "layer_replication", "target_parameters",
                "trainable_token_indices", "alora_invocation_tokens"},
            key) > 0;
    if (variant && !IsOff(value)) config.Refuse(key, "that is not implemented");
  }
}

void CheckSelection(Config& config) {
  const auto all = [&](const char* key, const auto& holds) {
    return std::all_of(config.Raw(key).begin(), config.Raw(key).end(), holds);
  };
  if (config.Raw("target_modules").empty()) config.Refuse("target_modules", "it must name some");
  for (const char* key : {"target_modules", "exclude_modules"}) {
    if (!all(key, [](const json& name) { return name.is_string(); })) {
      config.Refuse(key, "it must be a regular expression or a list of names");
    }
  }
  if (!all("layers_to_transform", [](const json& layer) { return layer.is_number_integer(); })) {
    config.Refuse("layers_to_transform", "it must be a layer's number or a list of them");
  }
  Config ranks = config.Section("rank_pattern");
  for (const auto& item : config.Raw("rank_pattern").items()) {
    ranks.Size(item.key(), 1, kHighestLoraRank);
  }
  Config alphas = config.Section("alpha_pattern");
  for (const auto& item : config.Raw("alpha_pattern").items()) alphas.Positive(item.key(), 1);
}

}  // namespace

bool EndsPath(std::string_view path, std::string_view ending) {
  return path.ends_with(ending) &&
         (path.size() == ending.size() || path[path.size() - ending.size() - 1] == '.');
}

absl::StatusOr<PeftConfig> PeftConfig::Create(const json& object) {
  Config config(object);
  RefuseVariants(object, config);
  CheckSelection(config);
  PeftConfig peft;
  peft.object_ = object;
  peft.rank_ = config.Size("r", 8, kHighestLoraRank);
  peft.alpha_ = config.Positive("lora_alpha", 8);
  peft.dropout_ = config.Fraction("lora_dropout", 0);
  peft.rank_stabilized_ = config.Flag("use_rslora", false);
  ABSL_RETURN_IF_ERROR(config.status());
  return peft;
}

std::optional<nn::LoraOptions> PeftConfig::For(const std::string& path, bool linear) const {
  const json& targets = Field(object_, "target_modules");
  const bool chosen = targets == "all-linear" ? linear : Selects(targets, path);
  if (!chosen || Selects(Field(object_, "exclude_modules"), path) || !InChosenLayer(path)) {
    return std::nullopt;
  }
  const double rank = Overridden(Field(object_, "rank_pattern"), path, static_cast<double>(rank_));
  const double alpha = Overridden(Field(object_, "alpha_pattern"), path, alpha_);
  return nn::LoraOptions{static_cast<int64_t>(rank),
                         alpha / (rank_stabilized_ ? std::sqrt(rank) : rank), dropout_};
}

bool PeftConfig::InChosenLayer(const std::string& path) const {
  const json& layers = Field(object_, "layers_to_transform");
  if (layers.empty()) return true;
  for (const std::string_view part : absl::StrSplit(path, '.')) {
    if (int64_t layer = 0; absl::SimpleAtoi(part, &layer)) {
      return std::find(layers.begin(), layers.end(), json(layer)) != layers.end();
    }
  }
  return false;
}

}  // namespace baton::lm::internal
