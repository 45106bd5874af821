#include "baton/lm/text/component_json.h"

#include <limits>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/lm/text/json_file.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

using ::nlohmann::json;

// Encoding recurses once for each step.
constexpr size_t kMostComponents = 64;

absl::Status Flatten(const json& component, std::string_view list_key,
                     std::vector<const json*>& parts) {
  if (Field(component, "type") != "Sequence") {
    parts.push_back(&component);
    if (parts.size() <= kMostComponents) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("it has over ", kMostComponents, " parts"));
  }
  const json& list = Field(component, list_key);
  if (!list.is_array()) return CannotBe(list_key, list);
  for (const json& part : list) ABSL_RETURN_IF_ERROR(Flatten(part, list_key, parts));
  return absl::OkStatus();
}

}  // namespace

absl::Status ForEachComponent(const json& component, std::string_view name,
                              std::string_view list_key,
                              absl::FunctionRef<absl::Status(const json&)> visit) {
  if (component.is_null()) return absl::OkStatus();
  std::vector<const json*> parts;
  ABSL_RETURN_IF_ERROR(base::Within(name, Flatten(component, list_key, parts)));
  for (const json* part : parts) ABSL_RETURN_IF_ERROR(base::Within(name, visit(*part)));
  return absl::OkStatus();
}

absl::Status Unsupported(std::string_view name, const json& value) {
  return absl::UnimplementedError(
      absl::StrCat(name, " is ", Quote(value),
                   ", which is not implemented. Pass tokens in a .bin file instead"));
}

absl::Status CannotBe(std::string_view name, const json& value) {
  return absl::InvalidArgumentError(absl::StrCat(name, " cannot be ", Quote(value)));
}

absl::StatusOr<std::string> StringField(const json& object, std::string_view key) {
  const json& value = Field(object, key);
  if (!value.is_string()) return CannotBe(key, value);
  return value.get<std::string>();
}

absl::StatusOr<std::string> CharacterField(const json& object, std::string_view key) {
  ABSL_ASSIGN_OR_RETURN(std::string text, StringField(object, key));
  if (text.empty() || FirstCharacter(text).size != text.size()) return CannotBe(key, text);
  return text;
}

absl::StatusOr<bool> BoolField(const json& object, std::string_view key, bool if_absent) {
  const json& value = Field(object, key);
  if (value.is_null()) return if_absent;
  if (!value.is_boolean()) return CannotBe(key, value);
  return value.get<bool>();
}

absl::StatusOr<int32_t> ToIndex(const json& value, std::string_view name) {
  if (!value.is_number_unsigned() ||
      value.get<uint64_t>() >= std::numeric_limits<int32_t>::max() / 2) {
    return CannotBe(name, value);
  }
  return value.get<int32_t>();
}

absl::StatusOr<Metaspace> ReadMetaspace(const json& component) {
  ABSL_ASSIGN_OR_RETURN(const std::string replacement, CharacterField(component, "replacement"));
  // Older files have only this switch.
  ABSL_ASSIGN_OR_RETURN(const bool prefix, BoolField(component, "add_prefix_space", true));
  const json& scheme = Field(component, "prepend_scheme");
  if (scheme.is_null()) return Metaspace{replacement, prefix ? "always" : "never"};
  if (scheme != "never" && !(prefix && (scheme == "always" || scheme == "first"))) {
    return CannotBe("prepend_scheme", scheme);
  }
  return Metaspace{replacement, scheme.get<std::string>()};
}

}  // namespace baton::lm::internal
