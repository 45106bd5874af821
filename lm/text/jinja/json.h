// Converts between JSON and a template's values.
//
//   ABSL_ASSIGN_OR_RETURN(const Value messages, FromJson(chat.messages));
#ifndef BATON_LM_TEXT_JINJA_JSON_H_
#define BATON_LM_TEXT_JINJA_JSON_H_

#include "absl/status/statusor.h"
#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/value.h"
#include "nlohmann/json_fwd.hpp"

namespace baton::lm::internal::jinja {

// Returns `ResourceExhausted` if `json` exceeds a limit of budget.h, and `Unimplemented` if it has
// an integer of more than 63 bits.
absl::StatusOr<Value> FromJson(const nlohmann::ordered_json& json);

// The `tojson` filter of transformers, which is Python's `json.dumps`.
Value ToJson(const Value& value, const Arguments& arguments);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_JSON_H_
