// Finds the assistant's replies in a rendered chat, from which the loss mask is made.
//
//   ABSL_ASSIGN_OR_RETURN(const std::string text, render(messages, false));
//   ABSL_ASSIGN_OR_RETURN(const auto spans, FindReplies(render, tokenizer, messages, text, 0));
//
// A template gives only text, and does not say which bytes came from which message. So the mask is
// found in three stages. `LearnTurnFormat` learns what the template writes around a reply, such as
// the end-of-turn token. `FindReplies` then finds each reply's range of bytes, its span. Last,
// `ChatTemplate::Encode` tokenizes the whole text, and trains on each token that overlaps a span.
//
// A reply's own text is never searched for, so it may be empty, trimmed or repeated. Its span comes
// from comparing the whole text with other renderings, by these methods in turn:
//
// 1. Prefixes. The chat before the reply, rendered with the generation prompt, ends where the reply
//    starts. The chat through the reply ends where the reply ends. Each rendering is trusted only
//    if the whole text starts with it.
// 2. A marker. Prefixes fail if the template writes a turn differently once others follow, as Qwen3
//    does. Then the whole chat is rendered with a unique word in place of the reply. The text
//    before and after that marker must start and end the whole text, and the reply is what lies
//    between.
// 3. The reply's own rendering. A tool call's end may still be unknown, as when Mistral moves the
//    list of tools to the last question. Then the call's text is taken from the chat that ends with
//    the call, and the whole text must have exactly that text where the reply starts.
//
// For each reply, each method takes time in proportion to the whole chat. So in a long chat the
// methods are applied to an excerpt that holds the reply and its neighbours. The result is trusted
// if the excerpt's text, from the end of the previous reply to the end of this one, is also what
// comes next in the whole text.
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
struct ReplySpan {
  size_t begin = 0;
  size_t end = 0;
};

// Returns, in order, the span of each reply from message `first` on, including its end-of-turn
// token. `text` is the rendering of `messages`. Returns `InvalidArgument` if there is no such
// reply, or if a span is in doubt.
absl::StatusOr<std::vector<ReplySpan>> FindReplies(Renderer render, const Tokenizer& tokenizer,
                                                   Messages messages, std::string_view text,
                                                   size_t first);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_CHAT_REPLY_SPANS_H_
