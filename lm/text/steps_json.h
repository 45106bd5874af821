// Reads a tokenizer.json's normalizer and pre-tokenizer as steps.
//
//   ABSL_RETURN_IF_ERROR(ReadNormalizer(Field(tokenizer, "normalizer"), steps));
#ifndef BATON_LM_TEXT_STEPS_JSON_H_
#define BATON_LM_TEXT_STEPS_JSON_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/text/steps.h"
#include "nlohmann/json_fwd.hpp"

namespace baton::lm::internal {

// Appends the normalizer's steps to `steps`.
absl::Status ReadNormalizer(const nlohmann::json& normalizer, std::vector<Step>& steps);

// Appends the pre-tokenizer's steps to `steps`. Returns whether it is byte-level, so that the words
// are then spelled as bytes.
absl::StatusOr<bool> ReadPreTokenizer(const nlohmann::json& pre_tokenizer,
                                      std::vector<Step>& steps);

}  // namespace baton::lm::internal

#endif  // BATON_LM_TEXT_STEPS_JSON_H_
