#include "baton/lm/text/chat/template_files.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "baton/lm/text/json_file.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {
namespace {

std::optional<TemplateSource> FromFile(const Files& files, const std::string& name) {
  const auto found = files.find(name);
  if (found == files.end()) return std::nullopt;
  return TemplateSource{.origin = name,
                        .text = std::string(absl::StripPrefix(found->second, "\xEF\xBB\xBF"))};
}

// The template called `name` in a list of objects with a "name" and a "template".
std::optional<TemplateSource> FromList(const nlohmann::json& list, std::string_view name) {
  std::optional<TemplateSource> source;
  for (const nlohmann::json& entry : list) {
    if (Field(entry, "name") != name || !Field(entry, "template").is_string()) continue;
    source = {.origin = absl::StrCat("the chat template '", name, "' in tokenizer_config.json"),
              .text = Field(entry, "template").get<std::string>()};
  }
  return source;
}

}  // namespace

absl::StatusOr<TemplateSources> FindTemplates(const Files& files) {
  if (std::optional<TemplateSource> plain = FromFile(files, "chat_template.jinja")) {
    return TemplateSources{.plain = *std::move(plain),
                           .tool_use = FromFile(files, "additional_chat_templates/tool_use.jinja")};
  }
  const auto file = files.find("tokenizer_config.json");
  const nlohmann::json config = nlohmann::json::parse(file == files.end() ? "{}" : file->second,
                                                      nullptr, /*allow_exceptions=*/false);
  if (config.is_discarded()) {
    return absl::InvalidArgumentError("tokenizer_config.json is not valid JSON");
  }
  const nlohmann::json& field = Field(config, "chat_template");
  if (field.is_null()) {
    return absl::NotFoundError(
        "the model has no chat template: use its instruction-tuned version, or put a "
        "chat_template.jinja in its folder");
  }
  if (field.is_string()) {
    return TemplateSources{.plain = {.origin = "the chat template in tokenizer_config.json",
                                     .text = field.get<std::string>()}};
  }
  if (!field.is_array()) {
    return absl::InvalidArgumentError(
        "chat_template in tokenizer_config.json must be a string or a list of named templates");
  }
  std::optional<TemplateSource> plain = FromList(field, "default");
  if (!plain) {
    return absl::NotFoundError(
        "no chat template in tokenizer_config.json is named 'default': put the one to use in "
        "chat_template.jinja");
  }
  return TemplateSources{.plain = *std::move(plain), .tool_use = FromList(field, "tool_use")};
}

}  // namespace baton::lm::internal
