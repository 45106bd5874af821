// The "decoder" of a tokenizer.json, which turns the tokens' spellings back into text.
//
//   ABSL_ASSIGN_OR_RETURN(const Decoder decoder, Decoder::Create(Field(tokenizer, "decoder")));
//   std::cout << decoder.Decode({"▁Hello", "<0x0A>"});
#ifndef BATON_LM_TEXT_DECODER_H_
#define BATON_LM_TEXT_DECODER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace baton::lm::internal {

class Decoder {
 public:
  // If `description` is null, the decoder joins the tokens with spaces.
  static absl::StatusOr<Decoder> Create(const nlohmann::json& description);

  // Returns the text of `tokens`. Bytes that are not UTF-8 are kept, since the next token may
  // complete a character.
  std::string Decode(std::vector<std::string> tokens) const;

  // Whether the decoder reads tokens as spellings of bytes (see byte_spelling.h).
  bool byte_level() const { return byte_level_; }

 private:
  absl::Status Add(const nlohmann::json& description);

  std::vector<std::function<void(std::vector<std::string>& tokens)>> stages_;
  std::string separator_;
  bool byte_level_ = false;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_DECODER_H_
