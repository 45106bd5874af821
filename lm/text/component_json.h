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

// Calls `visit` on `component`, or if that is a "Sequence", on each member under `list_key`. Visits
// nothing if `component` is null. Error messages start with `name`.
absl::Status ForEachComponent(const nlohmann::json& component, std::string_view name,
                              std::string_view list_key,
                              absl::FunctionRef<absl::Status(const nlohmann::json&)> visit);

// Returns the `Unimplemented` error for a valid setting that Baton does not support.
absl::Status Unsupported(std::string_view name, const nlohmann::json& value);

// Returns the `InvalidArgument` error for a value that no tokenizer has.
absl::Status CannotBe(std::string_view name, const nlohmann::json& value);

absl::StatusOr<std::string> StringField(const nlohmann::json& object, std::string_view key);

// Reads a string that must be exactly one character long.
absl::StatusOr<std::string> CharacterField(const nlohmann::json& object, std::string_view key);

absl::StatusOr<bool> BoolField(const nlohmann::json& object, std::string_view key, bool if_absent);

// Reads a count or a token id, which must not be negative.
absl::StatusOr<int32_t> ToIndex(const nlohmann::json& value, std::string_view name);

// The settings that the "Metaspace" pre-tokenizer and the "Metaspace" decoder share.
struct Metaspace {
  std::string replacement;
  std::string scheme;  // Where it prepends the replacement: "always", "first" or "never".
};

absl::StatusOr<Metaspace> ReadMetaspace(const nlohmann::json& component);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_COMPONENT_JSON_H_
