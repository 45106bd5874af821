// Parses one JSON record as a text or a chat, whichever of the usual forms it has.
//
//   ABSL_ASSIGN_OR_RETURN(const Record record, ParseRecord(R"({"text": "Hello"})"));
#ifndef BATON_LM_DATA_RECORD_H_
#define BATON_LM_DATA_RECORD_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "baton/lm/text/chat/chat_template.h"
#include "nlohmann/json.hpp"

namespace baton::lm::internal {

// A record whose "prompt" and "completion" are both strings has both a `text` and a `chat`.
struct Record {
  std::optional<std::string> text;
  size_t prompt_bytes = 0;  // How much of `text` is a prompt.
  std::optional<Chat> chat;
};

// Parses a JSON object, within limits on its depth and keys.
absl::StatusOr<nlohmann::ordered_json> ParseObject(std::string_view json);

// Whether `object` has a key that marks one of the known forms, such as "text" or "messages".
bool HasRecordKey(const nlohmann::ordered_json& object);

// Errors are `InvalidArgument`. They give the cause and what to do, but no file or line.
absl::StatusOr<Record> ParseRecord(std::string_view json);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_RECORD_H_
