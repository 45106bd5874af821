#include "baton/lm/text/chat/chat_template.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/lm/text/chat/conversation.h"
#include "baton/lm/text/chat/reply_spans.h"
#include "baton/lm/text/chat/template_files.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/json.h"
#include "baton/lm/text/jinja/template.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm {
namespace {

namespace jinja = internal::jinja;
using jinja::Kind;
using jinja::Value;

struct Compiled {
  std::string origin;
  jinja::Template program;
};

absl::StatusOr<Compiled> Compile(const internal::TemplateSource& source) {
  absl::StatusOr<jinja::Template> program = jinja::Template::Compile(source.text);
  if (!program.ok()) return base::Within(source.origin, program.status());
  return Compiled{.origin = source.origin, .program = *std::move(program)};
}

Value Text(std::string_view text) { return Value::String(text); }

// A chat converted to Jinja values, with the template that applies to it.
struct BoundChat {
  // Renders some or all of the messages, or others in their place.
  absl::StatusOr<std::string> operator()(internal::Messages some,
                                         bool add_generation_prompt) const {
    jinja::Entries all = {{Text("messages"), Value::List({some.begin(), some.end()})},
                          {Text("add_generation_prompt"), Value::Bool(add_generation_prompt)}};
    all.insert(all.end(), variables.begin(), variables.end());
    absl::StatusOr<std::string> text = compiled->program.Render(all);
    if (!text.ok()) return base::Within(compiled->origin, text.status());
    return text;
  }

  const Compiled* compiled;
  jinja::Items messages;
  jinja::Entries variables;
};

absl::StatusOr<jinja::Items> ReadMessages(const nlohmann::ordered_json& json) {
  const absl::StatusOr<Value> list = jinja::FromJson(json);
  if (!list.ok()) return base::Within("the chat's messages", list.status());
  if (!list->is(Kind::kList) || !list->IsTrue() ||
      !std::ranges::all_of(list->items(), [](const Value& item) { return item.is(Kind::kDict); })) {
    return absl::InvalidArgumentError("a chat's messages must be a list of one or more objects");
  }
  // Finding the replies renders lists of a few more messages than the chat has.
  if (list->Length() > jinja::kMaxItems / 2) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the chat passed the limit of ", jinja::kMaxItems / 2, " messages"));
  }
  return list->items();
}

// Returns the loss mask: 1 for each token that overlaps a span. The tokens and the spans must both
// be in the order of the text.
std::vector<uint8_t> MaskOf(const Encoding& encoding,
                            const std::vector<internal::ReplySpan>& spans) {
  std::vector<uint8_t> mask(encoding.ids.size());
  auto span = spans.begin();
  for (size_t i = 0; i < mask.size(); ++i) {
    const auto [begin, end] = encoding.offsets[i];
    while (span != spans.end() && (span->end <= begin || span->begin == span->end)) ++span;
    mask[i] = span != spans.end() && std::max(end, begin + 1) > span->begin ? 1 : 0;
  }
  return mask;
}

}  // namespace

struct ChatTemplate::Parts {
  absl::StatusOr<BoundChat> Bind(const Chat& chat) const {
    BoundChat bound = {.compiled = &plain};
    ABSL_ASSIGN_OR_RETURN(bound.messages, ReadMessages(chat.messages));
    const absl::StatusOr<Value> given = jinja::FromJson(chat.variables);
    if (!given.ok()) return base::Within("the chat's variables", given.status());
    if (!given->is(Kind::kDict)) {
      return absl::InvalidArgumentError("a chat's variables must be an object");
    }
    bound.variables = given->entries();
    bound.variables.insert(bound.variables.end(), defaults.begin(), defaults.end());
    if (tool_use && !jinja::Lookup(bound.variables, "tools")->is(Kind::kNone)) {
      ABSL_RETURN_IF_ERROR(tool_use->status());
      bound.compiled = &**tool_use;
    }
    return bound;
  }

  Tokenizer tokenizer;
  Compiled plain;
  // A fault in this template matters only to chats that have tools.
  std::optional<absl::StatusOr<Compiled>> tool_use;
  jinja::Entries defaults;
};

absl::StatusOr<ChatTemplate> ChatTemplate::Create(const Tokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(const auto sources, internal::FindTemplates(tokenizer.files()));
  ABSL_ASSIGN_OR_RETURN(Compiled plain, Compile(sources.plain));
  Parts parts = {
      .tokenizer = tokenizer,
      .plain = std::move(plain),
      .defaults = {{Text("tools"), Value::None()}, {Text("documents"), Value::None()}},
  };
  if (sources.tool_use) parts.tool_use = Compile(*sources.tool_use);
  ABSL_ASSIGN_OR_RETURN(const Value tokens, jinja::FromJson(tokenizer.special_tokens()));
  parts.defaults.insert(parts.defaults.end(), tokens.entries().begin(), tokens.entries().end());
  return ChatTemplate(std::make_shared<const Parts>(std::move(parts)));
}

absl::StatusOr<std::string> ChatTemplate::Render(const Chat& chat,
                                                 bool add_generation_prompt) const {
  ABSL_ASSIGN_OR_RETURN(const BoundChat render, parts_->Bind(chat));
  return render(render.messages, add_generation_prompt);
}

absl::StatusOr<Example> ChatTemplate::Encode(const Chat& chat) const {
  ABSL_ASSIGN_OR_RETURN(const BoundChat render, parts_->Bind(chat));
  ABSL_ASSIGN_OR_RETURN(const std::string text, render(render.messages, false));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<internal::ReplySpan> spans,
      internal::FindReplies(render, parts_->tokenizer, render.messages, text, chat.first_trained));
  ABSL_ASSIGN_OR_RETURN(
      Encoding encoding,
      parts_->tokenizer.Encode(text, {.add_special_tokens = false, .offsets = true}));
  std::vector<uint8_t> mask = MaskOf(encoding, spans);
  return Example{.ids = std::move(encoding.ids), .mask = std::move(mask)};
}

}  // namespace baton::lm
