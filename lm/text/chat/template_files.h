// Finds a model's chat templates among its tokenizer's files, as transformers does.
//
//   ABSL_ASSIGN_OR_RETURN(const TemplateSources sources, FindTemplates(tokenizer.files()));
#ifndef BATON_LM_TEXT_CHAT_TEMPLATE_FILES_H_
#define BATON_LM_TEXT_CHAT_TEMPLATE_FILES_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

struct TemplateSource {
  std::string origin;  // Where it is, for messages.
  std::string text;
};

struct TemplateSources {
  TemplateSource plain;
  // What replaces `plain` for a chat that has tools.
  std::optional<TemplateSource> tool_use;
};

// Not found if there is no template, or none named "default" among several.
absl::StatusOr<TemplateSources> FindTemplates(const Files& files);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_TEMPLATE_FILES_H_
