// The files of a Hugging Face folder that belong to its tokenizer, of whatever kind.
//
//   ABSL_ASSIGN_OR_RETURN(const Files files, ReadTokenizerFiles("gpt2/"));
#ifndef BATON_LM_TEXT_TOKENIZER_FILES_H_
#define BATON_LM_TEXT_TOKENIZER_FILES_H_

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

inline constexpr auto kTokenizerFiles = std::to_array<const char*>(
    {"tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json",
     "tokenizer_config.json", "chat_template.jinja", "chat_template.json", "vocab.txt",
     "spiece.model", "tokenizer.model", "additional_chat_templates/tool_use.jinja"});

// Reads each of `kTokenizerFiles` that `folder` has, and returns their contents by name.
absl::StatusOr<std::map<std::string, std::string>> ReadTokenizerFiles(
    const std::filesystem::path& folder);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_TOKENIZER_FILES_H_
