#include "baton/lm/internal/fit.h"

#include "absl/strings/str_cat.h"

namespace baton::lm::internal {

absl::Status CheckTokenizerFits(const Tokenizer& tokenizer, const Model& model,
                                const std::filesystem::path& folder) {
  if (tokenizer.size() <= model.architecture.vocabulary) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the tokenizer in ", folder.string(), " has ", tokenizer.size(),
      " ids, but the model's embedding has only ", model.architecture.vocabulary,
      " rows (vocab_size). Use the model's own tokenizer, or save the model again after "
      "resize_token_embeddings"));
}

absl::Status CheckDataFits(const Dataset& data, const std::filesystem::path& path,
                           int64_t vocabulary, bool pretrained) {
  if (data.largest_token < vocabulary) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      path.string(), " has token ", data.largest_token, ", which is past the vocabulary of ",
      vocabulary,
      pretrained ? ". Its tokenizer is not that of the model"
                 : absl::StrCat(". Pass --vocab=", data.largest_token + 1, " or more")));
}

}  // namespace baton::lm::internal
