// Finds the assistant's replies in a rendered chat.
//
//   ABSL_ASSIGN_OR_RETURN(const std::string text, render(messages, false));
//   ABSL_ASSIGN_OR_RETURN(const auto spans, FindReplies(render, tokenizer, messages, text, 0));
//
// A reply's own text is never searched for, so it may be empty, trimmed or repeated. Its span comes
// from comparing the whole text with other renderings:
//
// 1. The chat before the reply, with the generation prompt, ends where the reply starts. The chat
//    through the reply ends where the reply does. Each counts only if the whole text starts with
//    it.
// 2. That fails if the template writes a turn differently once others follow, as Qwen3 does. Then
//    the whole chat is rendered with a marker for the reply. What precedes and follows the marker
//    must start and end the whole text, and the reply is what lies between.
// 3. A tool call's end may still be unknown, as when Mistral moves the list of tools to the last
//    question. Then the call is taken from the chat that ends with it, and the whole text must have
//    that very text where the reply starts.
//
// Each takes time in proportion to the chat, for each reply. So in a long chat they are applied to
// an excerpt with the reply and its neighbours. The result counts if the excerpt's text from the
// end of the previous reply to the end of this one is also what comes next in the whole text.
#ifndef BATON_LM_TEXT_CHAT_REPLY_SPANS_H_
#define BATON_LM_TEXT_CHAT_REPLY_SPANS_H_

#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/lm/text/chat/conversation.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

// The bytes [begin, end) of a text.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

// The span of each reply from message `first` on, with its end-of-turn token, in order. `text` is
// the rendering of `messages`. Fails if there is no such reply, or if a span is in doubt.
absl::StatusOr<std::vector<Span>> FindReplies(Renderer render, const Tokenizer& tokenizer,
                                              Messages messages, std::string_view text,
                                              size_t first);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_REPLY_SPANS_H_
