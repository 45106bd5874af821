#include "baton/lm/text/chat/turn_format.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace baton::lm::internal {
namespace {

struct AddedToken {
  int32_t id;
  size_t begin;
  size_t end;
};

// The added tokens in `text`, less any white space that they swallow or are made of.
absl::StatusOr<std::vector<AddedToken>> AddedTokens(const Tokenizer& tokenizer,
                                                    std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(const Encoding encoding,
                        tokenizer.Encode(text, {.add_special_tokens = false, .offsets = true}));
  std::vector<AddedToken> tokens;
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    if (!tokenizer.IsAdded(encoding.ids[i])) continue;
    auto [begin, end] = encoding.offsets[i];
    while (begin < end && absl::ascii_isspace(text[begin])) ++begin;
    while (begin < end && absl::ascii_isspace(text[end - 1])) --end;
    if (begin < end) tokens.push_back({.id = encoding.ids[i], .begin = begin, .end = end});
  }
  return tokens;
}

// Text that follows a message.
struct Sequel {
  // How much of `text` is the same in `other`.
  size_t SharedWith(std::string_view other) const {
    return absl::FindLongestCommonPrefix(text, other).size();
  }

  std::string FirstToken() const {
    return text.substr(tokens[0].begin, tokens[0].end - tokens[0].begin);
  }

  // `text` through the end-of-turn token in its first `size` bytes, if there is one. That is the
  // tokenizer's end token, or else the first added token.
  std::optional<std::string> Closing(size_t size, std::optional<int32_t> end_of_text) const {
    if (tokens.empty() || tokens[0].end > size) return std::nullopt;
    const auto end = std::ranges::find_if(tokens, [&](const AddedToken& token) {
      return token.id == end_of_text && token.end <= size;
    });
    return text.substr(0, end != tokens.end() ? end->end : tokens[0].end);
  }

  std::string text;
  std::vector<AddedToken> tokens;
};

// `last` follows a reply at the chat's end, `inner` lies between a reply and the user's next
// words, and `after_user` follows those words at the chat's end. `asked` is a chat with no reply.
void ChooseClosings(const Sequel& last, const Sequel& inner, std::string_view after_user,
                    std::string_view asked, std::optional<int32_t> end_of_text,
                    TurnFormat& format) {
  const size_t shared = inner.SharedWith(last.text);
  if (const std::optional<std::string> closing = inner.Closing(shared, end_of_text)) {
    format.inner_closing = format.last_closing = *closing;
    return;
  }
  format.last_closing = last.Closing(last.text.size(), end_of_text).value_or(last.text);
  // A token that only inner turns have may instead open the user's header. It ends the turn if it
  // ends the user's turn too, is the end token, or is not written until there is a reply.
  if (const auto closing = inner.Closing(inner.SharedWith(after_user), end_of_text)) {
    format.inner_closing = *closing;
  } else if (inner.tokens.empty()) {
    format.inner_closing = inner.text.substr(0, shared);
  } else if (inner.tokens[0].id == end_of_text || !absl::StrContains(asked, inner.FirstToken())) {
    format.inner_closing = inner.text.substr(0, inner.tokens[0].end);
  } else {
    format.inner_closing = inner.text.substr(0, std::min(shared, inner.tokens[0].begin));
  }
}

}  // namespace

std::optional<size_t> FindOnce(std::string_view text, std::string_view marker) {
  const size_t at = text.find(marker);
  if (at == text.npos || text.find(marker, at + 1) != text.npos) return std::nullopt;
  return at;
}

absl::StatusOr<std::optional<size_t>> ThroughFinalToken(const Tokenizer& tokenizer,
                                                        std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<AddedToken> tokens, AddedTokens(tokenizer, text));
  if (tokens.empty() || tokens.back().end != absl::StripTrailingAsciiWhitespace(text).size()) {
    return std::nullopt;
  }
  return tokens.back().end;
}

absl::StatusOr<TurnFormat> LearnTurnFormat(Renderer render, const Tokenizer& tokenizer,
                                           Messages chat, const std::string& marker) {
  const size_t first_user = FindRole(chat, "user");
  const jinja::Value& like = chat[first_user < chat.size() ? first_user : 0];
  const std::string reply = marker + "reply";
  const std::string question = marker + "question";
  jinja::Items probe;
  if (HasRole(chat[0], "system")) probe.push_back(chat[0]);
  probe.push_back(PlainMessage("user", marker + "start", like));
  ABSL_ASSIGN_OR_RETURN(const std::string asked, render(probe, false));
  ABSL_ASSIGN_OR_RETURN(const std::string prompt, render(probe, true));
  probe.push_back(PlainMessage("assistant", reply, like));
  ABSL_ASSIGN_OR_RETURN(const std::string answered, render(probe, false));
  const std::optional<size_t> reply_at = FindOnce(answered, reply);
  if (!reply_at) {
    return absl::InvalidArgumentError(
        "the chat template does not write an assistant's reply exactly once, so the tokens to "
        "train on are in doubt: put another in chat_template.jinja");
  }
  // A template that expects a string prints a list of parts as Python's `repr` would.
  if (std::string_view(answered).substr(0, *reply_at).ends_with("'text': '")) {
    return absl::InvalidArgumentError(
        "the chat template does not read a content that is a list of parts: make it a string");
  }

  TurnFormat format = {.reply_takes_space = !prompt.ends_with(' '),
                       .tail = answered.substr(*reply_at + reply.size())};
  if (prompt == asked && prompt.size() <= *reply_at && answered.starts_with(prompt)) {
    format.header = answered.substr(prompt.size(), *reply_at - prompt.size());
    if (format.header.ends_with(' ')) format.header.pop_back();
  }

  Sequel last = {.text = format.tail};
  Sequel inner = last;
  std::string after_user;
  probe.push_back(PlainMessage("user", question, like));
  // A template for single turns may refuse a second question.
  const std::string continued = render(probe, false).value_or("");
  const std::optional<size_t> from = FindOnce(continued, reply);
  const std::optional<size_t> to = FindOnce(continued, question);
  if (from && to && *from < *to) {
    inner.text = continued.substr(*from + reply.size(), *to - *from - reply.size());
    after_user = continued.substr(*to + question.size());
  }
  ABSL_ASSIGN_OR_RETURN(last.tokens, AddedTokens(tokenizer, last.text));
  ABSL_ASSIGN_OR_RETURN(inner.tokens, AddedTokens(tokenizer, inner.text));
  ChooseClosings(last, inner, after_user, asked, tokenizer.end_of_text(), format);
  return format;
}

}  // namespace baton::lm::internal
