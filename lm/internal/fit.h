// Whether a tokenizer and some data suit a model.
//
//   ABSL_RETURN_IF_ERROR(CheckTokenizerFits(tokenizer, model, folder));
#ifndef BATON_LM_INTERNAL_FIT_H_
#define BATON_LM_INTERNAL_FIT_H_

#include <filesystem>

#include "absl/status/status.h"
#include "baton/lm/data/dataset.h"
#include "baton/lm/models/model.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm::internal {

// Fails if the tokenizer in `folder` has more ids than the embedding has rows.
absl::Status CheckTokenizerFits(const Tokenizer& tokenizer, const Model& model,
                                const std::filesystem::path& folder);

// Fails if the data at `path` has a token id of `vocabulary` or more. The error's advice depends on
// whether the model is `pretrained`.
absl::Status CheckDataFits(const Dataset& data, const std::filesystem::path& path,
                           int64_t vocabulary, bool pretrained);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_FIT_H_
