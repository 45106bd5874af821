// Loads a trained language model into one process, to generate text and to evaluate its loss.
//
//   ABSL_ASSIGN_OR_RETURN(auto model, lm::LanguageModel::Open("runs/a/model"));
//   ABSL_ASSIGN_OR_RETURN(const lm::Tokenizer tokenizer, model.tokenizer());
//   ABSL_ASSIGN_OR_RETURN(const lm::Encoding prompt, tokenizer.Encode("Once upon a time"));
//   ABSL_ASSIGN_OR_RETURN(const auto ids, model.Generate(prompt.ids, model.generate_options()));
//   std::cout << tokenizer.Decode(ids);
//
// A `LanguageModel` is not thread-safe. To train one, see trainer.h.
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
  // A LoRA adapter to apply, as a PEFT folder or its Hub name. Default: none.
  std::string adapter;
  // "fp32", or "bf16", which computes under autocast and also stores the weight matrices in bf16.
  // On a CPU, "fp32" leaves a bf16 file's matrices in bf16, and computes in fp32.
  std::string precision = "fp32";
  c10::Device device = c10::kCPU;
  // The families from which the config's "model_type" chooses.
  std::vector<Family> families = BuiltInFamilies();
};

struct Evaluation {
  double loss = 0;     // The mean cross-entropy per token, in nats.
  int64_t tokens = 0;  // The number of tokens that the mean covers.
};

class LanguageModel {
 public:
  // Loads the model `name`: a Hugging Face folder, or a Hub name as ORG/NAME or ORG/NAME@REVISION,
  // which is downloaded unless it is cached. A missing or unusable tokenizer is not an error here:
  // `tokenizer` reports it.
  //
  // Errors include:
  // - `InvalidArgument` for an unknown precision, or a config that is damaged or has an unsupported
  //   setting.
  // - `NotFound` if `name` is neither a folder nor a model on the Hub.
  // - `Unimplemented` for a "model_type" that is not among `options.families`.
  // - `FailedPrecondition` if the weights do not fit the config, or the adapter does not fit the
  //   model.
  // - `Unavailable`, `PermissionDenied` or `Unauthenticated` if the Hub is unreachable or refuses.
  static absl::StatusOr<LanguageModel> Open(const std::string& name,
                                            const LanguageModelOptions& options = {});
  LanguageModel(LanguageModel&&) noexcept;
  LanguageModel& operator=(LanguageModel&&) noexcept;
  ~LanguageModel();

  // The folder's tokenizer, or the error that says why it is missing or unusable.
  const absl::StatusOr<Tokenizer>& tokenizer() const;

  // The sampling settings and end tokens of the folder's generation_config.json. Without that file,
  // generation is greedy, with the end tokens of config.json.
  const GenerateOptions& generate_options() const;

  // The number of token ids that the model has.
  int64_t vocabulary() const;
  // The most tokens that a row, or a prompt and its continuation, may have.
  int64_t positions() const;

  // Continues `prompt`, and returns the new tokens, including the end token if one came. Generation
  // stops as `options` say (see generate_options.h), or at the model's last position. The key/value
  // cache is kept between calls, so the next turn of a conversation costs only its own tokens. The
  // prompt must still be the whole conversation.
  //
  // Errors:
  // - `InvalidArgument` if the prompt is empty, leaves no position for a new token, or has an id
  //   outside the vocabulary, or if an option is out of range.
  // - `Internal` if the logits are not finite, or the forward pass throws.
  absl::StatusOr<std::vector<int32_t>> Generate(const std::vector<int32_t>& prompt,
                                                const GenerateOptions& options);

  // Returns the mean loss over all of `rows`, and drops the key/value cache. The rows must fit
  // `positions` and `vocabulary`.
  // `progress`, if set, is called after each batch with the number of rows done.
  //
  // Errors:
  // - `InvalidArgument` if the rows have no target that the loss covers, or are packed for a model
  //   without `nn::Attention`.
  // - `Internal` if the loss is not finite, or making a batch or the forward pass throws.
  absl::StatusOr<Evaluation> Evaluate(const Rows& rows,
                                      const std::function<void(int64_t done)>& progress = nullptr);

 private:
  struct Impl;
  explicit LanguageModel(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::lm

#endif  // BATON_LM_LANGUAGE_MODEL_H_
