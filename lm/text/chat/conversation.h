// Messages as a template's values, and the means to render any selection of them.
//
//   if (HasRole(messages.back(), "user")) return render(messages, /*add_generation_prompt=*/true);
#ifndef BATON_LM_TEXT_CHAT_CONVERSATION_H_
#define BATON_LM_TEXT_CHAT_CONVERSATION_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal {

// Each message is a Jinja dict.
using Messages = std::span<const jinja::Value>;

// Renders a template whose variables are all fixed, except for these two arguments.
using Renderer =
    absl::FunctionRef<absl::StatusOr<std::string>(Messages messages, bool add_generation_prompt)>;

bool HasRole(const jinja::Value& message, std::string_view role);

// Returns the index of the first message at or after `from` that has `role`, or else the number of
// messages.
size_t FindRole(Messages messages, std::string_view role, size_t from = 0);

// Returns a message from `role` with only `text` as its content. The content is a list of parts if
// the content of the message `like` is, and otherwise a string.
jinja::Value PlainMessage(std::string_view role, std::string_view text, const jinja::Value& like);

// Returns a copy of `message` whose content is `text`.
jinja::Value WithContent(const jinja::Value& message, std::string_view text);

// Whether `message` makes no tool call or function call.
bool HasOnlyContent(const jinja::Value& message);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_CONVERSATION_H_
