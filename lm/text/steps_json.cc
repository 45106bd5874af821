#include "baton/lm/text/steps_json.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/lm/text/component_json.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/pattern_syntax.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

using ::nlohmann::json;

constexpr std::string_view kGpt2Pattern =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

absl::StatusOr<Pattern> ReadPattern(const json& pattern) {
  const json& literal = Field(pattern, "String");
  const json& regex = Field(pattern, "Regex");
  if (!literal.is_string() && !regex.is_string()) return CannotBe("pattern", pattern);
  absl::StatusOr<Pattern> result = Pattern::Create(
      regex.is_string() ? regex.get<std::string>() : EscapePattern(literal.get<std::string>()));
  ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("pattern ", Quote(pattern)), result.status()));
  return result;
}

absl::Status AddReplace(const json& pattern, std::string content, std::vector<Step>& steps) {
  Replace replace{.content = std::move(content)};
  ABSL_ASSIGN_OR_RETURN(replace.pattern, ReadPattern(pattern));
  if (const auto literal = CharacterField(pattern, "String"); literal.ok() && pattern.size() == 1) {
    replace.character = FirstCharacter(*literal).code;
  }
  steps.emplace_back(std::move(replace));
  return absl::OkStatus();
}

absl::Status AddSplit(std::string_view regex, Split::Behavior behavior, std::vector<Step>& steps) {
  ABSL_ASSIGN_OR_RETURN(Pattern pattern, Pattern::Create(regex));
  steps.emplace_back(Split{.pattern = std::move(pattern), .behavior = behavior});
  return absl::OkStatus();
}

absl::Status TakeNormalizer(const json& part, std::vector<Step>& steps) {
  const json& type = Field(part, "type");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const auto name = type.get<std::string>();
    steps.emplace_back(UnicodeForm{.compose = name.back() == 'C', .compatibility = name[2] == 'K'});
    return absl::OkStatus();
  }
  if (type == "Prepend") {
    ABSL_ASSIGN_OR_RETURN(std::string text, StringField(part, "prepend"));
    steps.emplace_back(Prefix{.text = std::move(text)});
    return absl::OkStatus();
  }
  if (type != "Replace") return Unsupported("type", type);
  ABSL_ASSIGN_OR_RETURN(std::string content, StringField(part, "content"));
  return AddReplace(Field(part, "pattern"), std::move(content), steps);
}

absl::Status TakeByteLevel(const json& part, std::vector<Step>& steps) {
  ABSL_ASSIGN_OR_RETURN(const bool prefix, BoolField(part, "add_prefix_space", false));
  ABSL_ASSIGN_OR_RETURN(const bool use_regex, BoolField(part, "use_regex", true));
  if (prefix) steps.emplace_back(Prefix{.text = " ", .unless_present = true});
  return use_regex ? AddSplit(kGpt2Pattern, Split::kIsolated, steps) : absl::OkStatus();
}

absl::Status TakeSplit(const json& part, std::vector<Step>& steps) {
  constexpr std::array kBehaviors = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                     "Contiguous"};
  ABSL_ASSIGN_OR_RETURN(const std::string behavior, StringField(part, "behavior"));
  const auto found = std::find(kBehaviors.begin(), kBehaviors.end(), behavior);
  if (found == kBehaviors.end()) return CannotBe("behavior", behavior);
  Split split{.behavior = static_cast<Split::Behavior>(found - kBehaviors.begin())};
  ABSL_ASSIGN_OR_RETURN(split.pattern, ReadPattern(Field(part, "pattern")));
  ABSL_ASSIGN_OR_RETURN(split.invert, BoolField(part, "invert", false));
  steps.emplace_back(std::move(split));
  return absl::OkStatus();
}

absl::Status TakeMetaspace(const json& part, std::vector<Step>& steps) {
  ABSL_ASSIGN_OR_RETURN(const Metaspace metaspace, ReadMetaspace(part));
  ABSL_ASSIGN_OR_RETURN(const bool split, BoolField(part, "split", true));
  ABSL_RETURN_IF_ERROR(AddReplace({{"String", " "}}, metaspace.replacement, steps));
  if (metaspace.scheme != "never") {
    steps.emplace_back(Prefix{.text = metaspace.replacement,
                              .unless_present = true,
                              .only_at_start = metaspace.scheme == "first"});
  }
  if (!split) return absl::OkStatus();
  return AddSplit(EscapePattern(metaspace.replacement), Split::kMergedWithNext, steps);
}

absl::Status TakePreTokenizer(const json& part, std::vector<Step>& steps) {
  const json& type = Field(part, "type");
  if (type == "ByteLevel") return TakeByteLevel(part, steps);
  if (type == "Split") return TakeSplit(part, steps);
  if (type == "Metaspace") return TakeMetaspace(part, steps);
  if (type != "Digits") return Unsupported("type", type);
  ABSL_ASSIGN_OR_RETURN(const bool individual, BoolField(part, "individual_digits", false));
  return AddSplit(R"(\p{N})", individual ? Split::kIsolated : Split::kContiguous, steps);
}

}  // namespace

absl::Status ReadNormalizer(const json& normalizer, std::vector<Step>& steps) {
  return ForEachComponent(normalizer, "normalizer", "normalizers",
                          [&](const json& part) { return TakeNormalizer(part, steps); });
}

absl::StatusOr<bool> ReadPreTokenizer(const json& pre_tokenizer, std::vector<Step>& steps) {
  bool byte_level = false;
  ABSL_RETURN_IF_ERROR(
      ForEachComponent(pre_tokenizer, "pre_tokenizer", "pretokenizers", [&](const json& part) {
        if (byte_level) return Unsupported("a step after ByteLevel", Field(part, "type"));
        byte_level = Field(part, "type") == "ByteLevel";
        return TakePreTokenizer(part, steps);
      }));
  return byte_level;
}

}  // namespace baton::lm::internal
