#include "baton/examples/gpt/inputs.h"

#include <cmath>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/examples/gpt/sequences.h"

namespace gpt {
namespace {

constexpr char kGeneration[] = "generation_config.json";

absl::Status OpenInit(const Settings& settings, Inputs& inputs) {
  const std::filesystem::path& folder = settings.job.init;
  ABSL_ASSIGN_OR_RETURN(inputs.pretrained, InspectPretrained(folder, settings.model));
  ABSL_ASSIGN_OR_RETURN(inputs.model_files, ReadTokenizerFiles(folder));
  if (auto generation = baton::base::ReadFile(folder / kGeneration); generation.ok()) {
    inputs.model_files[kGeneration] = *std::move(generation);
  }
  auto vocabulary = ReadVocabulary(folder);
  if (!vocabulary.ok()) return IsTokenFile(settings.data) ? absl::OkStatus() : vocabulary.status();
  if (vocabulary->end_of_text >= settings.model.vocab) vocabulary->end_of_text.reset();
  inputs.vocabulary = *std::move(vocabulary);
  return absl::OkStatus();
}

std::string DefaultGeneration(const nlohmann::json& config) {
  nlohmann::json generation = {{"do_sample", true}, {"temperature", 0.8}};
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (config.contains(key)) generation[key] = config[key];
  }
  return generation.dump(2) + "\n";
}

absl::Status Split(const Settings& settings, Inputs& inputs) {
  const Tokens& all = inputs.corpus.tokens;
  const int64_t held = std::llround(static_cast<double>(all.size()) * settings.valid_fraction);
  inputs.training = all.Slice(0, all.size() - held);
  inputs.validation = all.Slice(all.size() - held, held);
  if (CountSequences(inputs.training, settings.context) > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(settings.data.string(), " is too short: it has ", inputs.training.size(),
                   " tokens", held > 0 ? " besides those for validation" : "",
                   ", and --context=", settings.context, " needs ", settings.context + 1));
}

}  // namespace

absl::StatusOr<Inputs> OpenInputs(const Settings& settings) {
  Inputs inputs;
  const bool tuning = !settings.job.init.empty();
  if (tuning) {
    ABSL_RETURN_IF_ERROR(OpenInit(settings, inputs));
  } else if (!IsTokenFile(settings.data)) {
    inputs.vocabulary = ByteVocabulary(settings.model.vocab);
    inputs.model_files = inputs.vocabulary->files;
  }
  inputs.model_files.emplace(kGeneration, DefaultGeneration(settings.init_config));

  const Vocabulary* vocabulary = tuning && inputs.vocabulary ? &*inputs.vocabulary : nullptr;
  ABSL_ASSIGN_OR_RETURN(inputs.corpus, OpenCorpus(settings.data, vocabulary));
  if (const int64_t largest = inputs.corpus.largest_token; largest >= settings.model.vocab) {
    return absl::InvalidArgumentError(
        absl::StrCat(settings.data.string(), " has token ", largest,
                     ", which is past the vocabulary of ", settings.model.vocab,
                     tuning ? ". Its tokenizer is not that of the model of --init"
                            : absl::StrCat(". Pass --vocab=", largest + 1, " or more")));
  }
  ABSL_RETURN_IF_ERROR(Split(settings, inputs));
  return inputs;
}

}  // namespace gpt
