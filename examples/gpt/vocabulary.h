// A byte-level BPE vocabulary, and the Hugging Face files that hold one.
//
//   ABSL_ASSIGN_OR_RETURN(Vocabulary vocabulary, ReadVocabulary("gpt2/"));
#ifndef BATON_EXAMPLES_GPT_VOCABULARY_H_
#define BATON_EXAMPLES_GPT_VOCABULARY_H_

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

namespace gpt {

// Contents by name.
using Files = std::map<std::string, std::string>;

inline constexpr auto kTokenizerFiles = std::to_array<const char*>(
    {"tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json",
     "tokenizer_config.json", "chat_template.jinja", "vocab.txt", "spiece.model",
     "tokenizer.model"});

// Text that is one token wherever it stands, such as "<|endoftext|>".
struct AddedToken {
  int32_t id = 0;
  bool strips_left = false;  // Whether it swallows the white space on that side.
  bool strips_right = false;
  bool normalized = false;  // Such tokens are sought only between the others.
};

struct Vocabulary {
  struct Merge {
    int32_t rank;  // The lowest is applied first.
    int32_t id;
  };

  std::array<int32_t, 256> byte_ids;  // -1 for a byte that has no token.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges;
  absl::flat_hash_map<int32_t, std::string> texts;  // The bytes of every token.
  std::map<std::string, AddedToken> added;
  std::optional<int32_t> end_of_text;
  bool add_prefix_space = false;
  Files files;  // What describes it to `transformers`.
};

// Each byte below `size` is its own token.
Vocabulary ByteVocabulary(int64_t size = 256);

// Those of `kTokenizerFiles` that the folder has, whatever kind of tokenizer they describe.
absl::StatusOr<Files> ReadTokenizerFiles(const std::filesystem::path& folder);

// Reads tokenizer.json, or else vocab.json and merges.txt, and the settings beside them. Not found
// if the folder has none of these. Refuses a tokenizer that is not of GPT-2's kind.
absl::StatusOr<Vocabulary> ReadVocabulary(const std::filesystem::path& folder);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_VOCABULARY_H_
