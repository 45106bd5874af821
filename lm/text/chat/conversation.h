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

// Each is a dict.
using Messages = std::span<const jinja::Value>;

// A template, with all its variables but these two.
using Renderer =
    absl::FunctionRef<absl::StatusOr<std::string>(Messages messages, bool add_generation_prompt)>;

bool HasRole(const jinja::Value& message, std::string_view role);

// The index of the first message from `from` on that has `role`, or else the count of messages.
size_t FindRole(Messages messages, std::string_view role, size_t from = 0);

// A message of `role` that only says `text`. Its content is a list of parts if that of `like` is.
jinja::Value PlainMessage(std::string_view role, std::string_view text, const jinja::Value& like);

// `message`, with `text` in the place of its content.
jinja::Value WithContent(const jinja::Value& message, std::string_view text);

// Whether the message's content is all that it says, with no tool call beside it.
bool HasOnlyContent(const jinja::Value& message);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_CONVERSATION_H_
