// What a template writes around a reply, learnt by rendering a short chat of markers.
//
//   ABSL_ASSIGN_OR_RETURN(const TurnFormat format, LearnTurnFormat(render, tokenizer, chat, "X"));
//   // For ChatML, `tail` is "<|im_end|>\n", and both closings are "<|im_end|>".
#ifndef BATON_LM_TEXT_CHAT_TURN_FORMAT_H_
#define BATON_LM_TEXT_CHAT_TURN_FORMAT_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/lm/text/chat/conversation.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

struct TurnFormat {
  // The assistant's header, if the template has no generation prompt that would write it.
  std::string header;
  // Whether a space before a reply, as after "[/INST]", is the model's to write. It is unless the
  // generation prompt ends with one.
  bool reply_takes_space = false;
  // All that follows a reply that ends the chat.
  std::string tail;
  // What follows a reply through its end-of-turn token, within a chat and at its end. Without such
  // a token, it is the plain text that ends the turn, which may be empty.
  std::string inner_closing;
  std::string last_closing;
};

// `chat` lends its system message and the form of its contents. `marker` is a word that is not in
// its text.
absl::StatusOr<TurnFormat> LearnTurnFormat(Renderer render, const Tokenizer& tokenizer,
                                           Messages chat, const std::string& marker);

// The size of `text` through its last added token, if it has one and only white space follows.
absl::StatusOr<std::optional<size_t>> ThroughFinalToken(const Tokenizer& tokenizer,
                                                        std::string_view text);

// Where `marker` is in `text`, if it is there exactly once.
std::optional<size_t> FindOnce(std::string_view text, std::string_view marker);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_TURN_FORMAT_H_
