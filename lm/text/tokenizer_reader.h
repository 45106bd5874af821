// Makes the parts of a tokenizer from the contents of its files.
//
//   ABSL_ASSIGN_OR_RETURN(const TokenizerParts parts, ReadTokenizer(std::move(files), "gpt2/"));
#ifndef BATON_LM_TEXT_TOKENIZER_READER_H_
#define BATON_LM_TEXT_TOKENIZER_READER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "baton/lm/text/decoder.h"
#include "baton/lm/text/encoder.h"

namespace baton::lm::internal {

struct TokenizerParts {
  struct Token {
    std::string spelling;  // What the decoder is given.
    bool added = false;
    bool special = false;
  };

  std::unique_ptr<const Encoder> encoder;
  Decoder decoder;
  std::vector<int32_t> before, after;  // The ids that the post-processor puts around a text.
  absl::flat_hash_map<int32_t, Token> tokens;
  int64_t size = 0;
  std::optional<int32_t> end_of_text;
  std::map<std::string, std::string> roles;
  std::map<std::string, std::string> files;
};

// Builds a tokenizer's parts from `files`. The errors are those of `Tokenizer::Open`, and `folder`
// only serves to name the files in them.
absl::StatusOr<TokenizerParts> ReadTokenizer(std::map<std::string, std::string> files,
                                             const std::filesystem::path& folder);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_TOKENIZER_READER_H_
