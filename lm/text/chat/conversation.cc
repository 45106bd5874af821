#include "baton/lm/text/chat/conversation.h"

#include <utility>

namespace baton::lm::internal {
namespace {

using jinja::Kind;
using jinja::Value;

Value Text(std::string_view text) { return Value::String(text); }

// Returns `text` in the form that the content of the message `like` has: a string or a list of
// parts.
Value Content(std::string_view text, const Value& like) {
  const Value* model = jinja::Lookup(like.entries(), "content");
  if (model == nullptr || !model->is(Kind::kList)) return Text(text);
  return Value::List({Value::Dict({{Text("type"), Text("text")}, {Text("text"), Text(text)}})});
}

}  // namespace

bool HasRole(const Value& message, std::string_view role) {
  const Value* found = jinja::Lookup(message.entries(), "role");
  return found != nullptr && found->is(Kind::kString) && found->string() == role;
}

size_t FindRole(Messages messages, std::string_view role, size_t from) {
  while (from < messages.size() && !HasRole(messages[from], role)) ++from;
  return from;
}

Value PlainMessage(std::string_view role, std::string_view text, const Value& like) {
  return Value::Dict({{Text("role"), Text(role)}, {Text("content"), Content(text, like)}});
}

Value WithContent(const Value& message, std::string_view text) {
  jinja::Entries entries = message.entries();
  jinja::Store(entries, Text("content"), Content(text, message));
  return Value::Dict(std::move(entries));
}

bool HasOnlyContent(const Value& message) {
  for (const std::string_view key : {"tool_calls", "function_call"}) {
    const Value* calls = jinja::Lookup(message.entries(), key);
    if (calls != nullptr && calls->IsTrue()) return false;
  }
  return true;
}

}  // namespace baton::lm::internal
