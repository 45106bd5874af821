// What a run reads, opened and checked: its tokens, its tokenizer and its initial weights.
//
//   ABSL_ASSIGN_OR_RETURN(const Inputs inputs, OpenInputs(settings));
#ifndef BATON_EXAMPLES_GPT_INPUTS_H_
#define BATON_EXAMPLES_GPT_INPUTS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "baton/examples/gpt/corpus.h"
#include "baton/examples/gpt/flags.h"
#include "baton/examples/gpt/pretrained.h"
#include "baton/examples/gpt/vocabulary.h"

namespace gpt {

struct Inputs {
  Corpus corpus;
  Tokens training;  // At least one sequence.
  Tokens validation;
  std::optional<Vocabulary> vocabulary;  // A `.bin` file may come without one.
  Files model_files;                     // For the finished model's folder, less its config.json.
  std::optional<Pretrained> pretrained;
};

// Needs no ranks. Only the first call on a machine does long work, such as tokenizing.
absl::StatusOr<Inputs> OpenInputs(const Settings& settings);

}  // namespace gpt

#endif  // BATON_EXAMPLES_GPT_INPUTS_H_
