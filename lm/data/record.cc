#include "baton/lm/data/record.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

using Json = nlohmann::ordered_json;

// Copying a value recurses, and an ordered object takes time in the square of its keys.
constexpr size_t kDeepest = 64;
constexpr int kMostKeys = 4096;

constexpr auto kRoles =
    std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Returns the value of `key`, or null if it is absent. A table that is saved as JSON has null for
// what a row lacks, so null and absent are treated alike.
const Json& Get(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

bool Has(const Json& object, std::string_view key) { return !Get(object, key).is_null(); }

std::string Show(const Json& value) { return Quote(nlohmann::json(value)); }

absl::Status WrongType(const Json& object, std::string_view key, std::string_view wanted) {
  if (!object.contains(key)) return Refuse("\"", key, "\" is missing. Add it, as ", wanted);
  return Refuse("\"", key, "\" must be ", wanted, ", not ", Show(Get(object, key)));
}

absl::StatusOr<std::string> String(const Json& object, std::string_view key) {
  if (!Get(object, key).is_string()) return WrongType(object, key, "a string");
  return Get(object, key).get<std::string>();
}

absl::StatusOr<std::string> StringOrEmpty(const Json& object, std::string_view key) {
  return Has(object, key) ? String(object, key) : "";
}

absl::Status CheckLimits(std::string_view json) {
  std::vector<int> keys;  // For each open bracket.
  bool quoted = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\0') return Refuse("the record has a NUL byte, so the file is damaged or not UTF-8");
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      keys.push_back(0);
      if (keys.size() > kDeepest) {
        return Refuse("the record is nested more than ", kDeepest, " deep. Flatten or remove it");
      }
    } else if (keys.empty()) {
      continue;
    } else if (c == '}' || c == ']') {
      keys.pop_back();
    } else if (c == ':' && ++keys.back() > kMostKeys) {
      return Refuse("an object has more than ", kMostKeys, " keys. Write one record on each line");
    }
  }
  return absl::OkStatus();
}

Json Message(std::string_view role, std::string content) {
  return {{"role", role}, {"content", std::move(content)}};
}

absl::StatusOr<std::string> JoinParts(const Json& parts) {
  std::string text;
  for (const Json& part : parts) {
    if (Get(part, "type") != "text" || !Get(part, "text").is_string()) {
      return Refuse(R"(a part of "content" must be {"type": "text", "text": "..."}, not )",
                    Show(part), ". Only text can be trained on");
    }
    text += Get(part, "text").get_ref<const std::string&>();
  }
  return text;
}

// A role as templates spell it, since people also type "User".
std::string CleanRole(std::string_view role) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(role));
}

// Converts a ShareGPT turn, with "from" and "value", to a message with "role" and "content".
absl::StatusOr<Json> FromShareGpt(const Json& turn) {
  ABSL_ASSIGN_OR_RETURN(std::string role, String(turn, "from"));
  ABSL_ASSIGN_OR_RETURN(std::string content, String(turn, "value"));
  role = CleanRole(role);
  if (role == "human") role = "user";
  if (role == "gpt" || role == "chatgpt" || role == "model") role = "assistant";
  if (role == "observation") role = "tool";
  Json message = Message(role, std::move(content));
  for (const auto& [key, value] : turn.items()) {
    if (key != "from" && key != "value" && !message.contains(key)) message[key] = value;
  }
  return message;
}

absl::StatusOr<Json> ReadMessage(Json message) {
  if (!message.is_object()) {
    return Refuse(R"(it must be an object with "role" and "content", not )", Show(message));
  }
  if (!Has(message, "role") && Has(message, "from")) {
    ABSL_ASSIGN_OR_RETURN(message, FromShareGpt(message));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string typed, String(message, "role"));
  const std::string role = CleanRole(typed);
  if (std::ranges::find(kRoles, role) == kRoles.end()) {
    return Refuse("unknown role ", Show(typed), ". Use one of ", absl::StrJoin(kRoles, ", "));
  }
  message["role"] = role;
  const bool weighted = Has(message, "weight") && Get(message, "weight") != 1;
  if (role == "assistant" && (weighted || Get(message, "train") == false)) {
    return Refuse(R"(a reply's ")", weighted ? "weight" : "train",
                  R"(" is not supported. Put the replies not to train on in "prompt", )"
                  R"(and the others in "completion")");
  }
  // A table that is saved as JSON gives each message every key, and templates ask which it has.
  for (auto item = message.begin(); item != message.end();) {
    item = item->is_null() && item.key() != "content" ? message.erase(item) : std::next(item);
  }
  const Json& calls = Get(message, "tool_calls");
  if (!calls.is_null() && !calls.is_array()) return WrongType(message, "tool_calls", "a list");
  const Json& content = Get(message, "content");
  if (content.is_array()) {
    ABSL_ASSIGN_OR_RETURN(message["content"], JoinParts(content));
  } else if (!content.is_string() && !(content.is_null() && !calls.empty())) {
    return WrongType(message, "content", "a string or a list of text parts");
  }
  return message;
}

absl::Status AddMessages(Json& object, std::string_view key, Chat& chat) {
  if (!Get(object, key).is_array()) return WrongType(object, key, "a list of messages");
  int number = 0;
  for (Json& item : object[key]) {
    ++number;
    absl::StatusOr<Json> message = ReadMessage(std::move(item));
    if (!message.ok()) {
      return base::Within(absl::StrCat("message ", number, " of \"", key, "\""), message.status());
    }
    chat.messages.push_back(*std::move(message));
  }
  return absl::OkStatus();
}

absl::Status AddStringOrMessages(Json& object, std::string_view key, std::string_view role,
                                 Chat& chat) {
  if (Get(object, key).is_array()) return AddMessages(object, key, chat);
  if (!Get(object, key).is_string())
    return WrongType(object, key, "a string or a list of messages");
  chat.messages.push_back(Message(role, Get(object, key).get<std::string>()));
  return absl::OkStatus();
}

absl::Status AddAlpaca(const Json& object, Chat& chat) {
  ABSL_ASSIGN_OR_RETURN(std::string request, String(object, "instruction"));
  ABSL_ASSIGN_OR_RETURN(const std::string input, StringOrEmpty(object, "input"));
  ABSL_ASSIGN_OR_RETURN(std::string output, String(object, "output"));
  if (!input.empty()) absl::StrAppend(&request, "\n\n", input);
  chat.messages.push_back(Message("user", std::move(request)));
  chat.messages.push_back(Message("assistant", std::move(output)));
  return absl::OkStatus();
}

// Makes the record's "system" field the chat's first message, unless the chat already starts with a
// system message.
absl::Status AddSystem(const Json& object, Chat& chat) {
  ABSL_ASSIGN_OR_RETURN(std::string system, StringOrEmpty(object, "system"));
  if (system.empty() || Get(chat.messages.front(), "role") == "system") return absl::OkStatus();
  chat.messages.insert(chat.messages.begin(), Message("system", std::move(system)));
  if (chat.first_trained > 0) ++chat.first_trained;
  return absl::OkStatus();
}

absl::Status AddVariables(const Json& object, Chat& chat) {
  if (const Json& more = Get(object, "chat_template_kwargs"); !more.is_null()) {
    if (!more.is_object()) return WrongType(object, "chat_template_kwargs", "an object");
    chat.variables = more;
  }
  for (const char* key : {"tools", "documents"}) {
    Json list = Get(object, key);
    if (list.is_null() || list == "") continue;
    if (list.is_string()) {  // Data sets keep the list as JSON text, since its fields vary.
      const std::string text = list.get<std::string>();
      ABSL_RETURN_IF_ERROR(CheckLimits(text));
      list = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    }
    if (!list.is_array()) return WrongType(object, key, "a list");
    chat.variables[key] = std::move(list);
  }
  return absl::OkStatus();
}

absl::Status NoKnownForm(const Json& object) {
  Json keys = Json::array();
  for (const auto& [key, value] : object.items()) keys.push_back(key);
  return Refuse("a record with the keys ", Show(keys),
                R"( has no known form. Give it "text"; "messages"; "prompt" and "completion"; )"
                R"("conversations"; or "instruction" and "output")");
}

}  // namespace

absl::StatusOr<Json> ParseObject(std::string_view json) {
  ABSL_RETURN_IF_ERROR(CheckLimits(json));
  try {
    Json object = Json::parse(json);
    if (object.is_object()) return object;
    return Refuse(R"(a record must be a JSON object, such as {"text": "..."}, not )", Show(object));
  } catch (const Json::exception& error) {
    if (!json.starts_with('{')) {
      return Refuse("not valid JSON: a record starts with {, but this line is ", Show(json),
                    ". Mend or remove it");
    }
    // The library's message has its own code, a line within the record, and all that it last read.
    std::string_view why = error.what();
    why.remove_prefix(why.find(' ') + 1);
    if (const size_t dash = why.find(" - "); dash < 100) why.remove_prefix(dash + 3);
    why = why.substr(0, std::min<size_t>(why.find("; last read"), 200));
    const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
    return Refuse(
        "not valid JSON",
        syntax != nullptr ? absl::StrCat(" at byte ", syntax->byte, " of the record") : "", ": ",
        Printable(why), ". Mend or remove the record");
  }
}

bool HasRecordKey(const Json& object) {
  return std::ranges::any_of(
      std::array{"text", "messages", "conversations", "prompt", "completion", "instruction"},
      [&](const char* key) { return object.contains(key); });
}

absl::StatusOr<Record> ParseRecord(std::string_view json) {
  ABSL_ASSIGN_OR_RETURN(Json object, ParseObject(json));
  Record record;
  Chat chat;
  // A chat often has a "text" or a "prompt" beside it, as a copy, so the fuller forms come first.
  const bool completion = Has(object, "prompt") && Has(object, "completion");
  const bool alpaca = Has(object, "instruction") && Has(object, "output");
  if (Has(object, "messages")) {
    ABSL_RETURN_IF_ERROR(AddMessages(object, "messages", chat));
  } else if (Has(object, "conversations")) {
    ABSL_RETURN_IF_ERROR(AddMessages(object, "conversations", chat));
  } else if (!completion && !alpaca && Has(object, "text")) {
    ABSL_ASSIGN_OR_RETURN(record.text, String(object, "text"));
    return record;
  } else if (completion || (!alpaca && (Has(object, "prompt") || Has(object, "completion")))) {
    if (Get(object, "prompt").is_string() && Get(object, "completion").is_string()) {
      record.text = object["prompt"].get<std::string>();
      record.prompt_bytes = record.text->size();
      *record.text += object["completion"].get<std::string>();
    }
    ABSL_RETURN_IF_ERROR(AddStringOrMessages(object, "prompt", "user", chat));
    chat.first_trained = chat.messages.size();
    ABSL_RETURN_IF_ERROR(AddStringOrMessages(object, "completion", "assistant", chat));
  } else if (Has(object, "instruction")) {
    ABSL_RETURN_IF_ERROR(AddAlpaca(object, chat));
  } else if (object.contains("text")) {
    return WrongType(object, "text", "a string");
  } else {
    return NoKnownForm(object);
  }
  const bool has_turns = Has(object, "messages") || Has(object, "conversations");
  if (!has_turns && !Get(object, "history").empty()) {
    return Refuse(R"("history" is not supported. Write the turns as "messages")");
  }
  if (Get(object, "label") == false) {
    return Refuse(R"(its "label" is false, but its reply would be trained on. Remove the record)");
  }
  bool reply = false;
  for (size_t i = chat.first_trained; i < chat.messages.size(); ++i) {
    reply |= Get(chat.messages[i], "role") == "assistant";
  }
  if (!reply) {
    return Refuse(
        "the chat has no reply to train on. Add a message from the assistant, or remove the "
        "record");
  }
  ABSL_RETURN_IF_ERROR(AddSystem(object, chat));
  ABSL_RETURN_IF_ERROR(AddVariables(object, chat));
  record.chat = std::move(chat);
  return record;
}

}  // namespace baton::lm::internal
