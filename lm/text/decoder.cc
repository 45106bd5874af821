#include "baton/lm/text/decoder.h"

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "baton/lm/text/byte_spelling.h"
#include "baton/lm/text/component_json.h"
#include "baton/lm/text/json_file.h"

namespace baton::lm::internal {
namespace {

using ::nlohmann::json;
using Tokens = std::vector<std::string>;

template <typename Change>
auto ForEachToken(Change change) {
  return [change = std::move(change)](Tokens& tokens) {
    for (std::string& token : tokens) token = change(token);
  };
}

void Fuse(Tokens& tokens) { tokens = {absl::StrJoin(tokens, "")}; }

// Makes one token of each run of tokens such as "<0x0A>".
void JoinBytes(Tokens& tokens) {
  Tokens joined;
  bool in_run = false;
  for (std::string& token : tokens) {
    std::string byte;
    const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with(">") &&
                         absl::HexStringToBytes(token.substr(3, 2), &byte);
    if (is_byte && in_run) {
      joined.back() += byte;
    } else {
      joined.push_back(std::move(is_byte ? byte : token));
    }
    in_run = is_byte;
  }
  tokens = std::move(joined);
}

}  // namespace

absl::StatusOr<Decoder> Decoder::Create(const json& description) {
  Decoder decoder;
  if (description.is_null()) decoder.separator_ = " ";
  ABSL_RETURN_IF_ERROR(ForEachComponent(description, "decoder", "decoders",
                                        [&](const json& part) { return decoder.Add(part); }));
  return decoder;
}

absl::Status Decoder::Add(const json& description) {
  const json& type = Field(description, "type");
  if (type == "ByteLevel") {
    byte_level_ = true;
    stages_.emplace_back(ForEachToken(Unspell));
    stages_.emplace_back(Fuse);
  } else if (type == "Fuse") {
    stages_.emplace_back(Fuse);
  } else if (type == "ByteFallback") {
    stages_.emplace_back(JoinBytes);
  } else if (type == "Replace") {
    const json& pattern = Field(description, "pattern");
    const json& literal = Field(pattern, "String");
    if (!literal.is_string() || literal == "") return Unsupported("pattern", pattern);
    ABSL_ASSIGN_OR_RETURN(const std::string content, StringField(description, "content"));
    stages_.emplace_back(
        ForEachToken([from = literal.get<std::string>(), content](std::string_view token) {
          return absl::StrReplaceAll(token, {{from, content}});
        }));
  } else if (type == "Strip") {
    ABSL_ASSIGN_OR_RETURN(const std::string content, CharacterField(description, "content"));
    ABSL_ASSIGN_OR_RETURN(const int32_t start, ToIndex(Field(description, "start"), "start"));
    ABSL_ASSIGN_OR_RETURN(const int32_t stop, ToIndex(Field(description, "stop"), "stop"));
    stages_.emplace_back(ForEachToken([=](std::string_view token) {
      for (int32_t i = 0; i < start && absl::ConsumePrefix(&token, content);) ++i;
      for (int32_t i = 0; i < stop && absl::ConsumeSuffix(&token, content);) ++i;
      return std::string(token);
    }));
  } else if (type == "Metaspace") {
    ABSL_ASSIGN_OR_RETURN(const Metaspace metaspace, ReadMetaspace(description));
    stages_.emplace_back([metaspace](Tokens& tokens) {
      for (size_t i = 0; i < tokens.size(); ++i) {
        const bool prefixed = i == 0 && metaspace.scheme != "never";
        absl::StrReplaceAll({{metaspace.replacement, prefixed ? "" : " "}}, &tokens[i]);
      }
    });
  } else {
    return Unsupported("type", type);
  }
  return absl::OkStatus();
}

std::string Decoder::Decode(Tokens tokens) const {
  for (const auto& stage : stages_) stage(tokens);
  return absl::StrJoin(tokens, separator_);
}

}  // namespace baton::lm::internal
