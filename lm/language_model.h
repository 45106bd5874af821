// A trained language model in one process, to generate with and to evaluate.
//
//   ABSL_ASSIGN_OR_RETURN(auto model, lm::LanguageModel::Open("runs/a/model"));
//   ABSL_ASSIGN_OR_RETURN(const lm::Tokenizer tokenizer, model.tokenizer());
//   ABSL_ASSIGN_OR_RETURN(const lm::Encoding prompt, tokenizer.Encode("Once upon a time"));
//   ABSL_ASSIGN_OR_RETURN(const auto ids, model.Generate(prompt.ids, model.generate_options()));
//   std::cout << tokenizer.Decode(ids);
//
// For one thread at a time.
#ifndef BATON_LM_LANGUAGE_MODEL_H_
#define BATON_LM_LANGUAGE_MODEL_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/lm/data/dataset.h"
#include "baton/lm/generate_options.h"
#include "baton/lm/models/family.h"
#include "baton/lm/text/tokenizer.h"

namespace baton::lm {

struct LanguageModelOptions {
  // A PEFT folder or its Hub name. Default: none.
  std::string adapter;
  // "fp32", or "bf16", which also holds the matrices in that type.
  std::string precision = "fp32";
  c10::Device device = c10::kCPU;
  std::vector<Family> families = BuiltInFamilies();
};

struct Evaluation {
  double loss = 0;     // The mean cross-entropy.
  int64_t tokens = 0;  // Those that it covers.
};

class LanguageModel {
 public:
  // `name` is a Hugging Face folder, or a Hub name as ORG/NAME or ORG/NAME@REVISION.
  static absl::StatusOr<LanguageModel> Open(const std::string& name,
                                            const LanguageModelOptions& options = {});
  LanguageModel(LanguageModel&&) noexcept;
  LanguageModel& operator=(LanguageModel&&) noexcept;
  ~LanguageModel();

  // The folder's tokenizer, or why it has none that can be used.
  const absl::StatusOr<Tokenizer>& tokenizer() const;

  // What the folder's generation_config.json asks for.
  const GenerateOptions& generate_options() const;

  int64_t vocabulary() const;
  // The most tokens that a row, or a prompt and its continuation, may have.
  int64_t positions() const;

  // The new tokens, with the end token if one came. It also stops at the last position. The
  // key/value cache is kept, so the next turn of a conversation costs only its own tokens.
  //
  // Errors: invalid argument for an empty prompt, one that leaves no position, an id past the
  // vocabulary, or an option outside its range.
  absl::StatusOr<std::vector<int32_t>> Generate(const std::vector<int32_t>& prompt,
                                                const GenerateOptions& options);

  // The loss over all of `rows`. `progress`, if set, is told how many are done.
  absl::StatusOr<Evaluation> Evaluate(const Rows& rows,
                                      const std::function<void(int64_t done)>& progress = nullptr);

 private:
  struct Impl;
  explicit LanguageModel(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::lm

#endif  // BATON_LM_LANGUAGE_MODEL_H_
