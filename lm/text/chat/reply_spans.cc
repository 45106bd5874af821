#include "baton/lm/text/chat/reply_spans.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/lm/text/chat/turn_format.h"

namespace baton::lm::internal {
namespace {

// A chat with more messages than this is searched by excerpts.
constexpr size_t kShortChat = 16;

// Messages and their rendering.
struct Rendered {
  Messages messages;
  std::string_view text;
};

// The text on each side of a marker.
struct Surroundings {
  std::string before;
  std::string after;
};

class ReplyFinder {
 public:
  ReplyFinder(Renderer render, const Tokenizer& tokenizer, const TurnFormat& format,
              std::string_view marker)
      : render_(render), tokenizer_(tokenizer), format_(format), marker_(marker) {}

  std::optional<ReplySpan> Find(const Rendered& chat, size_t reply) const {
    std::optional<size_t> begin = BeginByPrefix(chat, reply);
    std::optional<size_t> end = EndByPrefix(chat, reply);
    if (!begin || !end) {
      std::optional<Surroundings> around = Mark(chat.messages, reply, reply + 1);
      if (around && !end && chat.text.ends_with(around->after)) {
        end = Close(chat, chat.text.size() - around->after.size());
        if (end && HasResultBefore(chat.messages, reply, *end)) return std::nullopt;
      }
      // A template may refuse a tool's result once the marker has replaced the call.
      if (!around) around = Mark(chat.messages, reply, FindRole(chat.messages, "user", reply));
      if (around && !begin && chat.text.starts_with(around->before)) begin = around->before.size();
      if (begin && !end) end = EndByOwnText(chat, reply, *begin);
    }
    if (!begin || !end || *begin > *end) return std::nullopt;
    return ReplySpan{.begin = *begin, .end = *end};
  }

  // Finds `reply` through an excerpt of the chat. The reply before it, `previous`, ends at `from`.
  std::optional<ReplySpan> FindByExcerpt(const Rendered& chat, size_t previous, size_t reply,
                                         size_t from) const {
    const Messages all = chat.messages;
    jinja::Items excerpt(all.begin(), all.begin() + FindRole(all, "assistant"));
    const size_t previous_in_excerpt = excerpt.size();
    const size_t next = FindRole(all, "assistant", reply + 1);
    excerpt.insert(excerpt.end(), all.begin() + previous, all.begin() + next);
    // Templates treat the turns after the user's last message differently, so the excerpt keeps
    // that message, with the reply before it for the roles to alternate.
    size_t last = all.size() - 1;
    while (last > next && !HasRole(all[last], "user")) --last;
    if (last > next) {
      size_t first = last;
      while (!HasRole(all[first], "assistant")) --first;
      excerpt.insert(excerpt.end(), all.begin() + first, all.begin() + last + 1);
    } else if (next < all.size()) {
      excerpt.push_back(all[next]);
    }

    const absl::StatusOr<std::string> text = render_(excerpt, false);
    if (!text.ok()) return std::nullopt;
    const Rendered part = {.messages = excerpt, .text = *text};
    const std::optional<ReplySpan> anchor = Find(part, previous_in_excerpt);
    const std::optional<ReplySpan> span = Find(part, previous_in_excerpt + reply - previous);
    if (!anchor || !span || anchor->end > span->begin) return std::nullopt;
    // Without a closing, nothing would show that the reply ends at the same place in both texts.
    const size_t checked_end =
        std::min(text->size(), span->end + (format_.inner_closing.empty() ? 1 : 0));
    if (!chat.text.substr(from).starts_with(
            part.text.substr(anchor->end, checked_end - anchor->end))) {
      return std::nullopt;
    }
    return ReplySpan{.begin = from + span->begin - anchor->end,
                     .end = from + span->end - anchor->end};
  }

 private:
  // Renders the chat with a marker in the place of the messages [reply, resume).
  std::optional<Surroundings> Mark(Messages messages, size_t reply, size_t resume) const {
    const size_t user = FindRole(messages, "user");
    jinja::Items marked(messages.begin(), messages.begin() + reply);
    marked.push_back(PlainMessage("assistant", marker_, messages[std::min(user, reply)]));
    marked.insert(marked.end(), messages.begin() + resume, messages.end());
    const std::string text = render_(marked, false).value_or("");
    const std::optional<size_t> at = FindOnce(text, marker_);
    if (!at) return std::nullopt;
    Surroundings around = {.before = text.substr(0, *at),
                           .after = text.substr(*at + marker_.size())};
    if (format_.reply_takes_space && around.before.ends_with(' ')) around.before.pop_back();
    return around;
  }

  // Whether a result of the reply's tool calls is written before byte `end`. Some templates write
  // the results within the reply, and they must not be trained on.
  bool HasResultBefore(Messages messages, size_t reply, size_t end) const {
    if (HasOnlyContent(messages[reply])) return false;
    jinja::Items marked(messages.begin(), messages.end());
    for (size_t i = reply + 1; i < marked.size() && HasRole(marked[i], "tool"); ++i) {
      marked[i] = WithContent(marked[i], marker_);
    }
    const absl::StatusOr<std::string> text = render_(marked, false);
    return !text.ok() || text->find(marker_) < end;
  }

  // Returns where the reply ends, provided that the text from `begin` on matches the reply as it is
  // rendered at the end of a chat.
  std::optional<size_t> EndByOwnText(const Rendered& chat, size_t reply, size_t begin) const {
    if (reply + 1 == chat.messages.size() || format_.last_closing.empty()) return std::nullopt;
    const Messages through = chat.messages.first(reply + 1);
    const absl::StatusOr<std::string> text = render_(through, false);
    if (!text.ok()) return std::nullopt;
    const std::optional<ReplySpan> span = Find({.messages = through, .text = *text}, reply);
    if (!span) return std::nullopt;
    const std::string own = text->substr(span->begin, span->end - span->begin);
    if (!chat.text.substr(begin).starts_with(own)) return std::nullopt;
    return begin + own.size();
  }

  std::optional<size_t> BeginByPrefix(const Rendered& chat, size_t reply) const {
    absl::StatusOr<std::string> prompt = render_(chat.messages.first(reply), true);
    if (!prompt.ok() || !chat.text.starts_with(prompt->append(format_.header))) return std::nullopt;
    return prompt->size();
  }

  std::optional<size_t> EndByPrefix(const Rendered& chat, size_t reply) const {
    const absl::StatusOr<std::string> through =
        reply + 1 == chat.messages.size() ? std::string(chat.text)
                                          : render_(chat.messages.first(reply + 1), false);
    if (!through.ok()) return std::nullopt;
    const std::string_view text = *through;
    if (text.ends_with(format_.tail)) {
      const size_t size = text.size() - format_.tail.size();
      return chat.text.starts_with(text.substr(0, size)) ? Close(chat, size) : std::nullopt;
    }
    // A tool call may end in a token of its own, such as Llama 3's <|eom_id|>.
    if (HasOnlyContent(chat.messages[reply]) || !chat.text.starts_with(text)) return std::nullopt;
    constexpr size_t kLongestEnding = 256;
    const size_t start = text.size() - std::min(text.size(), kLongestEnding);
    const auto size = ThroughFinalToken(tokenizer_, text.substr(start));
    if (!size.ok()) return std::nullopt;
    return *size ? start + **size : text.size();
  }

  // Returns the end of the closing (see `TurnFormat`) that must follow a reply whose own text ends
  // at `at`, or nothing if there is no closing there.
  std::optional<size_t> Close(const Rendered& chat, size_t at) const {
    const std::string_view rest = chat.text.substr(at);
    if (rest == format_.tail) return at + format_.last_closing.size();
    for (const std::string* closing : {&format_.inner_closing, &format_.last_closing}) {
      if (rest.starts_with(*closing)) return at + closing->size();
    }
    return std::nullopt;
  }

  Renderer render_;
  const Tokenizer& tokenizer_;
  const TurnFormat& format_;
  std::string_view marker_;
};

}  // namespace

absl::StatusOr<std::vector<ReplySpan>> FindReplies(Renderer render, const Tokenizer& tokenizer,
                                                   Messages messages, std::string_view text,
                                                   size_t first) {
  size_t reply = FindRole(messages, "assistant", first);
  if (reply >= messages.size()) {
    return absl::InvalidArgumentError(
        "the chat has no reply to train on: add a message whose role is \"assistant\"");
  }
  // The marker must not occur in the text, and a text does not contain its own hash.
  const std::string marker = absl::StrCat("marker", std::hash<std::string_view>()(text), "x");
  ABSL_ASSIGN_OR_RETURN(const TurnFormat format,
                        LearnTurnFormat(render, tokenizer, messages, marker));
  const ReplyFinder finder(render, tokenizer, format, marker);
  const Rendered chat = {.messages = messages, .text = text};
  std::vector<ReplySpan> spans;
  for (size_t previous = 0; reply < messages.size();
       previous = reply, reply = FindRole(messages, "assistant", reply + 1)) {
    std::optional<ReplySpan> span;
    if (!spans.empty() && messages.size() > kShortChat) {
      span = finder.FindByExcerpt(chat, previous, reply, spans.back().end);
    }
    if (!span) span = finder.Find(chat, reply);
    if (!span || (!spans.empty() && span->begin < spans.back().end)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the place of message ", reply + 1,
          " in the chat template's text is in doubt: end the chat with that reply, or put another "
          "template in chat_template.jinja"));
    }
    spans.push_back(*span);
  }
  return spans;
}

}  // namespace baton::lm::internal
