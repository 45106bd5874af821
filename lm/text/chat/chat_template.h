// A model's chat template: a conversation as the text, and as the tokens, that the model expects.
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

struct Chat {
  // Objects with a "role" and a "content", and whatever else the template reads.
  nlohmann::ordered_json messages = nlohmann::ordered_json::array();
  // Further variables for the template, such as "tools" or "enable_thinking".
  nlohmann::ordered_json variables = nlohmann::ordered_json::object();
  // Replies before this message are part of the prompt, and are not trained on.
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
  // The template among the tokenizer's files.
  //
  // Errors: not found if there is none; unimplemented, naming the construct and its line, for Jinja
  // that Baton does not know; invalid argument for a syntax error.
  static absl::StatusOr<ChatTemplate> Create(const Tokenizer& tokenizer);

  // What `apply_chat_template(tokenize=False)` gives. Fails if the template raises an error or
  // passes a limit on its steps, nesting or output.
  absl::StatusOr<std::string> Render(const Chat& chat, bool add_generation_prompt) const;

  // The tokens of the whole chat. The mask covers each of the assistant's replies and the
  // end-of-turn token after it: not the role's header, nor what follows that token. Also fails if
  // there is no reply, or if the place of one in the text is in doubt.
  absl::StatusOr<Example> Encode(const Chat& chat) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace baton::lm

#endif  // BATON_LM_TEXT_CHAT_CHAT_TEMPLATE_H_
