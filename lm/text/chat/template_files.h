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
  std::string origin;  // Where the template was found, for error messages.
  std::string text;
};

struct TemplateSources {
  TemplateSource plain;
  // The template to use instead of `plain` for a chat that has tools.
  std::optional<TemplateSource> tool_use;
};

// Returns `NotFound` if there is no template, or if none of several is named "default".
absl::StatusOr<TemplateSources> FindTemplates(const Files& files);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_TEMPLATE_FILES_H_
