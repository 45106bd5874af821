// Applies a model's chat template, the Jinja program that turns a conversation into the text that
// the model expects. For training, it also gives the tokens and their loss mask.
//
//   ABSL_ASSIGN_OR_RETURN(const auto chat_template, lm::ChatTemplate::Create(tokenizer));
//   const lm::Chat chat = {.messages = {{{"role", "user"}, {"content", "Hi"}},
//                                       {{"role", "assistant"}, {"content", "Hello"}}}};
//   ABSL_ASSIGN_OR_RETURN(const lm::Example example, chat_template.Encode(chat));
//
// A template is immutable, cheap to copy, and safe to use from many threads.
#ifndef BATON_LM_TEXT_CHAT_CHAT_TEMPLATE_H_
#define BATON_LM_TEXT_CHAT_CHAT_TEMPLATE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/lm/text/tokenizer.h"
#include "nlohmann/json.hpp"

namespace baton::lm {

// A conversation.
struct Chat {
  // A list of one or more objects, each with a "role", a "content", and whatever else the template
  // reads.
  nlohmann::ordered_json messages = nlohmann::ordered_json::array();
  // Further variables for the template, such as "tools" or "enable_thinking".
  nlohmann::ordered_json variables = nlohmann::ordered_json::object();
  // An index into `messages`. Replies before it are part of the prompt, and are not trained on.
  size_t first_trained = 0;
};

// Tokens to train on.
struct Example {
  std::vector<int32_t> ids;
  // For each id, 1 if the loss covers it and 0 if not.
  std::vector<uint8_t> mask;
};

class ChatTemplate {
 public:
  // Compiles the template among the tokenizer's files: chat_template.jinja, or else the
  // "chat_template" of tokenizer_config.json.
  //
  // Errors:
  // - `NotFound` if there is no template, or none of several is named "default".
  // - `Unimplemented`, naming the construct and its line, for Jinja that Baton does not support.
  // - `InvalidArgument` for a syntax error, or a "chat_template" of the wrong type.
  // - `ResourceExhausted` if the template is too long or too deeply nested.
  static absl::StatusOr<ChatTemplate> Create(const Tokenizer& tokenizer);

  // Returns the chat as text, as `apply_chat_template(tokenize=False)` does in `transformers`. With
  // `add_generation_prompt`, the template is asked to end the text with the start of an assistant's
  // turn, for the model to continue.
  //
  // Errors:
  // - `InvalidArgument` if `chat` is malformed, or the template raises an error.
  // - `Unimplemented` if rendering reaches Jinja that Baton does not support.
  // - `ResourceExhausted` if the chat or its rendering exceeds a limit on steps, nesting or size.
  absl::StatusOr<std::string> Render(const Chat& chat, bool add_generation_prompt) const;

  // Returns the tokens of the whole chat, and their loss mask. The mask covers each of the
  // assistant's replies from `chat.first_trained` on, and the end-of-turn token after it. It covers
  // neither the role's header nor what follows that token. reply_spans.h explains how the replies
  // are found.
  //
  // Errors: those of `Render` and `Tokenizer::Encode`, and `InvalidArgument` if there is no reply
  // to train on, or if a reply cannot be located in the text with certainty.
  absl::StatusOr<Example> Encode(const Chat& chat) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace baton::lm

#endif  // BATON_LM_TEXT_CHAT_CHAT_TEMPLATE_H_
