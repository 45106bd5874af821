// Reading the fields of a tokenizer.json's components: its normalizers, decoders and the like.
//
//   return ForEachComponent(Field(tokenizer, "decoder"), "decoder", "decoders",
//                           [&](const json& part) { return Unsupported("type", part["type"]); });
#ifndef BATON_LM_TEXT_COMPONENT_JSON_H_
#define BATON_LM_TEXT_COMPONENT_JSON_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace baton::lm::internal {

// Visits nothing for null, the members under `list_key` for a "Sequence", and otherwise `component`
// itself. Errors start with `name`.
absl::Status ForEachComponent(const nlohmann::json& component, std::string_view name,
                              std::string_view list_key,
                              absl::FunctionRef<absl::Status(const nlohmann::json&)> visit);

// The error for a valid setting that is not implemented.
absl::Status Unsupported(std::string_view name, const nlohmann::json& value);

// The error for a value that no tokenizer has.
absl::Status CannotBe(std::string_view name, const nlohmann::json& value);

absl::StatusOr<std::string> StringField(const nlohmann::json& object, std::string_view key);

// A string of one character.
absl::StatusOr<std::string> CharacterField(const nlohmann::json& object, std::string_view key);

absl::StatusOr<bool> BoolField(const nlohmann::json& object, std::string_view key, bool if_absent);

// A count or an id.
absl::StatusOr<int32_t> ToIndex(const nlohmann::json& value, std::string_view name);

// The settings that the pre-tokenizer and the decoder of this name share.
struct Metaspace {
  std::string replacement;
  std::string scheme;  // Where it prepends the replacement: "always", "first" or "never".
};

absl::StatusOr<Metaspace> ReadMetaspace(const nlohmann::json& component);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_COMPONENT_JSON_H_
