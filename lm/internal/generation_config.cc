#include "baton/lm/internal/generation_config.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "baton/base/errors.h"
#include "baton/lm/models/config.h"
#include "baton/lm/text/chat/chat_template.h"
#include "baton/lm/text/json_file.h"

namespace baton::lm::internal {

using ::nlohmann::json;

constexpr char kEnd[] = "eos_token_id";

absl::StatusOr<GenerateOptions> ReadGenerationConfig(const std::filesystem::path& folder,
                                                     const json& model_config) {
  const std::filesystem::path path = folder / kGenerationConfig;
  json object = json::object();
  if (std::error_code absent; std::filesystem::exists(path, absent)) {
    ABSL_ASSIGN_OR_RETURN(object, ReadJsonObject(path));
  }
  if (Field(object, kEnd).is_null()) object[kEnd] = Field(model_config, kEnd);
  Config config(object);
  GenerateOptions options;
  for (const json& id : config.Raw(kEnd)) {
    if (!id.is_number_integer()) config.Refuse(kEnd, "it must be an id or a list of ids");
    if (id.is_number_integer() && id >= 0 && id <= INT32_MAX) {
      options.end_tokens.push_back(id.get<int32_t>());
    }
  }
  if (config.Flag("do_sample", false) && config.Raw("temperature") != 0) {
    options.temperature = config.Positive("temperature", 1);
    options.top_k = config.Raw("top_k") <= 0 && config.Has("top_k") ? 0 : config.Size("top_k", 50);
    options.top_p = config.Raw("top_p") == 1 ? 1 : config.Fraction("top_p", 1);
  }
  ABSL_RETURN_IF_ERROR(base::Within(path.string(), config.status()));
  return options;
}

std::string DefaultGenerationConfig(const json& model_config) {
  json generation = {{"do_sample", true}, {"temperature", 0.8}};
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (!Field(model_config, key).is_null()) generation[key] = model_config[key];
  }
  return generation.dump(2) + "\n";
}

std::optional<int32_t> EndOfTurn(const Tokenizer& tokenizer) {
  const absl::StatusOr<ChatTemplate> chat_template = ChatTemplate::Create(tokenizer);
  if (!chat_template.ok()) return std::nullopt;
  Chat chat;
  chat.messages.push_back({{"role", "user"}, {"content", "a"}});
  chat.messages.push_back({{"role", "assistant"}, {"content", "b"}});
  const absl::StatusOr<Example> example = chat_template->Encode(chat);
  for (size_t i = example.ok() ? example->ids.size() : 0; i-- > 0;) {
    if (example->mask[i] == 0) continue;
    return tokenizer.IsAdded(example->ids[i]) ? std::optional(example->ids[i]) : std::nullopt;
  }
  return std::nullopt;
}

std::string WithEndToken(const std::string& file, const json& model_config, int32_t token) {
  json generation = json::parse(file, nullptr, /*allow_exceptions=*/false);
  if (!generation.is_object()) return file;
  const json& given = Field(Field(generation, kEnd).is_null() ? model_config : generation, kEnd);
  json ends = json::array();
  for (const json& id : given) ends.push_back(id);
  if (std::find(ends.begin(), ends.end(), token) != ends.end()) return file;
  ends.push_back(token);
  generation[kEnd] = ends;
  return generation.dump(2) + "\n";
}

}  // namespace baton::lm::internal
