// Learns what a template writes around a reply, by rendering a short chat whose messages are unique
// marker words.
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
  // Whether a space before a reply, as after "[/INST]", counts as part of the reply. True unless
  // the generation prompt ends with a space.
  bool reply_takes_space = false;
  // All the text after a reply that is the chat's last message.
  std::string tail;
  // A closing is the text after a reply, up to and including its end-of-turn token. If there is no
  // such token, it is the plain text that ends the turn, which may be empty. `inner_closing` is for
  // a reply within a chat, and `last_closing` for a reply at its end.
  std::string inner_closing;
  std::string last_closing;
};

// The short chat takes its system message, and the form of its contents, from `chat`. `marker` must
// be a word that is not in the text of `chat`.
absl::StatusOr<TurnFormat> LearnTurnFormat(Renderer render, const Tokenizer& tokenizer,
                                           Messages chat, const std::string& marker);

// Returns the offset just past the last added token in `text`, if there is one and only white space
// follows it.
absl::StatusOr<std::optional<size_t>> ThroughFinalToken(const Tokenizer& tokenizer,
                                                        std::string_view text);

// Returns the offset of `marker` in `text`, if it occurs exactly once.
std::optional<size_t> FindOnce(std::string_view text, std::string_view marker);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_TURN_FORMAT_H_
